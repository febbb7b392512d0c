"""A queryset over jobs of several databases: the others' rows are sent along with each query, as part of the table."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import JSONField
from django.db.models.sql.datastructures import BaseTable

from jobmaster.models import Job
from jobmaster.models.jobs import JobQuerySet
from jobmaster.values import payload

_FIELDS = Job._meta.concrete_fields


class _TableWithGuests(BaseTable):
    def __init__(self, table_name: str, alias: Any, guests: str) -> None:
        super().__init__(table_name, alias)
        self._guests = guests

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        if connection.vendor == "postgresql":
            values = [f"(value->>{n})::{field.cast_db_type(connection)}" for n, field in enumerate(_FIELDS)]
            source = "json_array_elements(%s::json)"
        else:
            values, source = [f"json_extract(value, '$[{n}]')" for n in range(len(_FIELDS))], "json_each(%s)"
        columns = ", ".join(str(field.column) for field in _FIELDS)
        rows = f"SELECT {columns} FROM {self.table_name} UNION ALL SELECT {', '.join(values)} FROM {source}"
        # Quoted as Django quotes it in the rest of the query.
        alias = super().as_sql(compiler, connection)[0].split()[-1]
        return f"({rows}) {alias}", [self._guests]

    def relabeled_clone(self, change_map: Any) -> "_TableWithGuests":
        return type(self)(self.table_name, change_map.get(self.table_alias, self.table_alias), self._guests)


def with_guests(jobs: JobQuerySet, guests: Iterable[Job]) -> JobQuerySet:
    """For reading. The guests pass through the queryset's filters like any other row."""
    connection = connections[jobs.db]
    rows = [[_stored(field, getattr(job, field.attname), connection) for field in _FIELDS] for job in guests]
    jobs = jobs.all()
    alias = jobs.query.get_initial_alias()
    jobs.query.alias_map[alias] = _TableWithGuests(Job._meta.db_table, alias, payload.json_text(rows))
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
