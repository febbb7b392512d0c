"""The queues that are compared: jobmaster at its defaults, and each peer at the best settings found for it."""

import os
from dataclasses import dataclass, field, replace

import django

# A peer's worker is one process, so it gets one for each core, up to the four runners that jobmaster starts.
PEER_WORKERS = min(os.cpu_count(), 4)


@dataclass(frozen=True)
class Contender:
    name: str
    driver: str  # a module in the drivers package
    worker: str  # the module to run, and its arguments
    # A table and a condition that give one row for each job that succeeded at its first attempt, if it keeps any.
    outcomes: str | None
    workers: int = PEER_WORKERS
    is_peer: bool = True  # installed in the peers' environment
    apps: tuple[str, ...] = ()
    conn_max_age: int | None = None
    settings: dict = field(default_factory=dict)
    revision: str | None = None  # of jobmaster, in place of the checkout's own

    def with_settings(self, *, apps: tuple[str, ...] = (), **settings) -> "Contender":
        """A copy with more installed apps and Django settings, which must be JSON."""
        return replace(self, apps=(*self.apps, *apps), settings={**self.settings, **settings})


JOBMASTER = Contender(
    name="jobmaster",
    driver="jobmaster",
    worker="django jobmaster_worker",
    outcomes="jobmaster_job WHERE status = 'succeeded' AND attempts = 1 AND name <> 'filler'",
    workers=1,
    is_peer=False,
    apps=("jobmaster",),
    conn_max_age=0,  # Django's default
)
RELEASED = replace(JOBMASTER, name="jobmaster 0.1.0", revision="4ae0cc4")
EXACTLY_ONCE = JOBMASTER.with_settings(JOBMASTER={"IMPORTS": ["tests.benchmarks.project.exactly_once"]})


def sharing(**worker) -> Contender:
    """jobmaster with the jobs that wait, and with these WORKER settings."""
    return JOBMASTER.with_settings(JOBMASTER={"IMPORTS": ["tests.benchmarks.project.waiting"], "WORKER": worker})


JOBMASTER_FOR_CELERY = replace(JOBMASTER, driver="celery").with_settings(
    apps=("jobmaster.integrations.celery",),
    CELERY_BROKER_URL="jobmaster://",
    JOBMASTER={"IMPORTS": ["tests.benchmarks.drivers.celery"]},
)


def celery_on(broker: str) -> Contender:
    """Its one worker has a process for each core."""
    return Contender(
        name="Celery",
        driver="celery",
        worker="celery --app tests.benchmarks.drivers.celery worker",
        outcomes=None,
        workers=1,
        apps=("django.contrib.contenttypes",),
        settings={"CELERY_BROKER_URL": broker},
    )


PGQUEUER = Contender(
    name="pgqueuer",
    driver="pgqueuer",
    worker="tests.benchmarks.drivers.pgqueuer",
    outcomes="pgqueuer_log WHERE status = 'successful'",
)
PROCRASTINATE = Contender(
    name="procrastinate",
    driver="procrastinate",
    worker="django procrastinate worker --concurrency 10",
    outcomes="procrastinate_jobs WHERE status = 'succeeded' AND attempts = 1",
    apps=("procrastinate.contrib.django",),
    settings={"PROCRASTINATE_IMPORT_PATHS": ["tests.benchmarks.drivers.procrastinate"]},
)
DJANGO_TASKS_DB = Contender(
    name="django-tasks-db",
    driver="django_tasks_db",
    worker="django db_worker --no-startup-delay --verbosity 0",
    outcomes="django_tasks_database_dbtaskresult WHERE status = 'SUCCESSFUL' AND jsonb_array_length(worker_ids) = 1",
    apps=("django_tasks_db",) if django.VERSION >= (6, 0) else ("django_tasks", "django_tasks_db"),
    settings={"TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}},
)
DBOS = Contender(
    name="DBOS",
    driver="dbos",
    worker="tests.benchmarks.drivers.dbos",
    outcomes="dbos.workflow_status WHERE status = 'SUCCESS'",
)
RAW_SQL = Contender(
    name="raw SQL loop",
    driver="raw_sql",
    worker="tests.benchmarks.drivers.raw_sql",
    outcomes="raw_job WHERE status = 'succeeded'",
    is_peer=False,
)
