"""What the project around jobmaster must provide."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as CheckWarning
from django.db import DatabaseError, connections

from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.db import dialects


def check_project(**kwargs: Any) -> list[CheckMessage]:
    errors: list[CheckMessage] = []
    if not settings.USE_TZ:
        errors.append(Error("jobmaster needs aware datetimes.", hint="Set USE_TZ = True.", id="jobmaster.E001"))
    for alias in clusters.databases():
        if not dialects.of(alias).can_hold_jobs:
            errors.append(
                Error(
                    f"jobmaster cannot use the database {alias!r}: it is {connections[alias].vendor}.",
                    hint="Use PostgreSQL or SQLite. A cluster's DATABASE setting can point to another alias.",
                    id="jobmaster.E002",
                )
            )
    return errors


def check_driver(**kwargs: Any) -> list[CheckMessage]:
    if not find_spec("psycopg2"):
        return []
    return [
        CheckWarning(
            "psycopg2 is installed, but Django uses psycopg 3 instead, which jobmaster requires.",
            hint="Raw SQL that relies on psycopg2, such as `IN %s` with a tuple, execute_values() or copy_expert(), "
            "fails on Django's connections. Port it, then uninstall psycopg2 or silence this check.",
            id="jobmaster.W001",
        )
    ]


def check_retention(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    """An archive is there to keep things. Like any check, it reads a database only if it is given one."""
    configs = clusters.declared()
    hint = 'Set its RETENTION_TTL, such as "30d", in JOBMASTER["CLUSTERS"] or in the admin.'
    if clusters.home_database() in (databases or ()):
        # The tables may be yet to come.
        with suppress(DatabaseError):
            configs = clusters.every()
    else:
        hint += f" This check sees what is set in the admin only with --database {clusters.home_database()}."
    return [
        CheckWarning(
            f"The cluster {name!r} has no retention, so its finished jobs and their logs are kept for ever.",
            hint=hint,
            id="jobmaster.W002",
        )
        for name, cluster in configs.items()
        if not cluster.retention_ttl and not cluster.is_archived
    ]


@contextmanager
def without_absent_task_backends() -> Iterator[None]:
    """For a worker's system checks. Django's check of tasks imports every backend, and raises if one is missing."""
    present = registry.task_backends()
    frameworks = (sys.modules.get(name) for name in ("django.tasks", "django_tasks"))
    absent = getattr(settings, "TASKS", {}).keys() - present.keys()
    handlers = [(module.task_backends, module.task_backends.settings) for module in frameworks if module and absent]
    for handler, aliases in handlers:
        handler.settings = {alias: params for alias, params in aliases.items() if alias not in absent}
    try:
        yield
    finally:
        for handler, aliases in handlers:
            handler.settings = aliases


def check_disabled_priorities() -> None:
    """Stop start-up if code asks for a priority that the settings disable. Only then are jobs imported this early."""
    if any(keys.get("disabled_priorities") for keys in get_settings().clusters.values()):
        registry.import_job_modules()
        catalog.check_priorities(clusters.declared())
