"""A queryset over jobs of several databases: the others' rows are sent along with each query, as part of the table."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import JSONField

from jobmaster.models import Job
from jobmaster.models.django_internals import read_from
from jobmaster.models.job_queryset import JobQuerySet
from jobmaster.store.db.dialects import portable_sql
from jobmaster.store.db.job_columns import FIELDS
from jobmaster.values import payload


def with_guests(jobs: JobQuerySet, guests: Iterable[Job]) -> JobQuerySet:
    """For reading. The guests pass through the queryset's filters like any other row."""
    connection = connections[jobs.db]
    rows = [[_stored(field, getattr(job, field.attname), connection) for field in FIELDS.values()] for job in guests]
    jobs = jobs.all()
    read_from(jobs, partial(portable_sql.jobs_and_guests, payload.json_text(rows)))
    return jobs


def _stored(field: Any, value: Any, connection: BaseDatabaseWrapper) -> object:
    if value is None:
        return None
    if isinstance(field, JSONField):
        return payload.dumps(value)
    value = field.get_db_prep_save(value, connection)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    return value if isinstance(value, int) else str(value)
