"""What the project around jobmaster must provide."""

from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.db import connections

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


def check_disabled_priorities() -> None:
    """Stop start-up if code asks for a priority that the settings disable. Only then are jobs imported this early."""
    if any(keys.get("disabled_priorities") for keys in get_settings().clusters.values()):
        registry.import_job_modules()
        catalog.check_priorities(clusters.declared())
