"""Where a storm takes place: a PostgreSQL server of its own, with a cluster, its successor and their archive."""

import json
import os
import subprocess
import sys
from itertools import count

from tests.integrations.celery.settings import THE_THREE_SETTINGS
from tests.support.postgres import PostgresServer
from tests.support.processes import ROOT

LEASE = 3.0
ALIASES = ("default", "other", "attic")
IN_USE = ALIASES[:2]
# Retention keeps a job for at least ten minutes, so one that finished this many seconds ago is made older.
AGED_AFTER = 2
# A constraint keeps this log line out of every database.
REFUSED_LINE = "unspeakable"
# Each part has an index, since the table grows long when archiving falls behind.
COUNT_WAITING = "SELECT " + " + ".join(
    f"(SELECT count(*) FROM jobmaster_job WHERE status = '{status}')" for status in ("queued", "held", "blocked")
)
_RETENTION = {"RETENTION_TTL": "10m", "ARCHIVE_TO": "attic", "TRANSIENT_THRESHOLD": "1s"}
JOBMASTER = {
    "CLUSTERS": {
        "default": _RETENTION,
        "new": _RETENTION | {"DATABASE": "other"},
        "attic": {"MODE": "archived", "DATABASE": "attic"},
    },
    "WORKER": {
        "PROCESSES": 3,
        "CLAIM_LEASE": LEASE,
        "HEARTBEAT_INTERVAL": "300ms",
        "SHUTDOWN_TIMEOUT": "400ms",
    },
    "CRON": {"PROCESSES": 2, "MISFIRE_GRACE": "1s"},
}
_JOB_MODULES = [f"tests.faults.{name}" for name in ("jobs", "sharing", "exactly_once_jobs", "terms", "celery_tasks")]
# The operating system does not crash, so what the server has written survives without fsync.
_SERVER = {"fsync": "off", "max_connections": 400, "autovacuum_naptime": 5, "max_wal_size": "256MB"}


class Site:
    def __init__(self):
        self.server = PostgresServer(_SERVER)
        self._generations = count()
        self._names = {}

    def __enter__(self):
        self.server.__enter__()
        try:
            self.server.create_database("blank")
            self._names = dict.fromkeys(ALIASES, "blank")
            self.run("migrate")
            self.query(f"ALTER TABLE jobmaster_log ADD CHECK (message <> '{REFUSED_LINE}')", aliases=ALIASES[:1])
        except BaseException:
            self.server.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.server.close()

    def renew(self):
        """Go on with empty databases."""
        self.server.start()
        generation = next(self._generations)
        self._names = {alias: f"{alias}_{generation}" for alias in ALIASES}
        for name in self._names.values():
            self.server.create_database(name, template="blank")

    def connect(self, alias):
        return self.server.connect(self._names[alias])

    def query(self, statement, parameters=None, aliases=IN_USE):
        """The rows from each of the databases, one after the other."""
        rows = []
        for alias in aliases:
            with self.connect(alias) as connection:
                cursor = connection.execute(statement, parameters)
                rows += cursor.fetchall() if cursor.description else []
        return rows

    def total(self, statement, parameters=None, aliases=IN_USE):
        return sum(value or 0 for (value,) in self.query(statement, parameters, aliases))

    def environment(self, port=None, imports=()):
        shared = {"ENGINE": "django.db.backends.postgresql", "USER": "postgres", "HOST": "127.0.0.1"}
        shared["PORT"] = port or self.server.port
        settings = {
            "DATABASES": {alias: shared | {"NAME": name} for alias, name in self._names.items()},
            "JOBMASTER": JOBMASTER | {"IMPORTS": [*_JOB_MODULES, *imports]},
            **THE_THREE_SETTINGS,
        }
        own = {"DJANGO_SETTINGS_MODULE": "tests.settings", "LAB_SETTINGS": json.dumps(settings)}
        return os.environ | own | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""}

    def run(self, *arguments):
        command = [sys.executable, "-m", "django", *arguments]
        done = subprocess.run(command, env=self.environment(), cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
