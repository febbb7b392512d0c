"""The shop's settings, with a second database and the lab's jobs.

TEST_DATABASE chooses what the tests run on. A process that a test starts is told the test's settings in LAB_SETTINGS.
"""

import json
import os

from testproject.settings import *  # noqa: F403
from testproject.settings import INSTALLED_APPS

TEST_DATABASE = os.environ.get("TEST_DATABASE", "postgresql")

INSTALLED_APPS = [*INSTALLED_APPS, "tests.lab"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEBUG = False
JOBMASTER = {"WORKER": {"POLL_INTERVAL": "100ms"}}


def _database(name):
    if TEST_DATABASE == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    options = {"pool": {"min_size": 1, "max_size": 60}} if TEST_DATABASE == "pool" else {}
    engine = "django.db.backends.postgresql"
    return {"ENGINE": engine, "NAME": name, "USER": "postgres", "HOST": "127.0.0.1", "OPTIONS": options}


# conftest.py fills in where they are.
DATABASES = {"default": _database("main"), "other": _database("other")}

globals().update(json.loads(os.environ.get("LAB_SETTINGS", "{}")))
