import json
import os

from testproject.settings import INSTALLED_APPS, MIDDLEWARE, TEMPLATES  # noqa: F401

INSTALLED_APPS = [*(app for app in INSTALLED_APPS if app.startswith("django.")), "jobmaster"]
DATABASES = json.loads(os.environ["UPGRADE_DATABASES"])
SECRET_KEY = "only-for-the-upgrade-test"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.upgrade.project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"

JOBMASTER = {
    "IMPORTS": [] if os.environ["UPGRADE_VERSION"] == "without jobs" else ["tests.upgrade.project.jobs"],
    "MONITORING_TOKEN": "the-monitoring-token",
    "WORKER": {"POLL_INTERVAL": "100ms"},
    "CLUSTERS": {"default": {}, "new": {"DATABASE": "other"}, "attic": {"DATABASE": "other", "MODE": "archived"}},
    # Long enough that an agent is still online, and a request still open, after the upgrade.
    "HUB": {
        "ENABLED": True,
        "TOKENS": {"PRIMARY": "the-hub-token"},
        "OFFLINE_AFTER_MISSED_HEARTBEATS": 100_000,
        "OPERATION_TIMEOUT": "10d",
        "FORGET_AFTER": "10d",
    },
    "AGENT": {"IS_JOB_TYPE_ALLOWED": ["*"], "SHARE_PAYLOADS": True},
}
