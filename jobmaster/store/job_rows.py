"""Writing many job rows at once. The ORM's bulk_create and bulk_update cost many times as much for each row."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, JSONField

from jobmaster.models import Job
from jobmaster.store import clock

# Values by column. JSON columns hold their text, and ids their hex digits.
Columns = dict[str, Any]

_FIELDS: "dict[str, Field[Any, Any]]" = {field.attname: field for field in Job._meta.concrete_fields}
_JSON_COLUMNS = frozenset(name for name, field in _FIELDS.items() if isinstance(field, JSONField))
_DEFAULTS: Columns = {
    name: field.get_default()
    for name, field in _FIELDS.items()
    if not field.null and field.has_default() and not callable(field.default)
}


class Inserted(NamedTuple):
    count: int  # type: ignore[assignment]
    at: datetime


def insert(db: str, shared: Columns, rows: Sequence[Columns], *, skip_conflicts: bool = False) -> Inserted:
    """Insert `shared | row` for each row. All rows have the same keys. A shared `run_after` may be a time from now."""
    connection = connections[db]
    shared = {name: value for name, value in (_DEFAULTS | shared).items() if name not in rows[0]}
    conflict = " ON CONFLICT DO NOTHING" if skip_conflicts else ""
    if connection.vendor == "postgresql":
        return _insert_on_postgresql(connection, shared, rows, conflict)
    now = clock.now(db)
    shared["created_at"] = now
    if isinstance(shared.get("run_after"), timedelta):
        shared["run_after"] += now
    columns = [*shared, *rows[0]]
    constants = [_prepare(connection, name, value) for name, value in shared.items()]
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO jobmaster_job ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))}){conflict}",
            [constants + [_prepare(connection, name, value) for name, value in row.items()] for row in rows],
        )
        return Inserted(cursor.rowcount, now)


def _prepare(connection: BaseDatabaseWrapper, column: str, value: Any) -> Any:
    return value if column in _JSON_COLUMNS else _FIELDS[column].get_db_prep_save(value, connection)


def _insert_on_postgresql(
    connection: BaseDatabaseWrapper, shared: Columns, rows: Sequence[Columns], conflict: str
) -> Inserted:
    varying = tuple(rows[0])
    if len(rows) == 1:
        shared, varying = shared | rows[0], ()
    # One delimited text for each column is far cheaper to send than an array. JSON and names escape the delimiter.
    joined = ["\x1f".join([v if type(v := row[name]) is str else _as_text(v) for row in rows]) for name in varying]
    relative = isinstance(shared.get("run_after"), timedelta)
    statement = _insert_statement(connection.alias, tuple(shared), varying, relative, conflict, clock.now_sql())
    with connection.cursor() as cursor:
        cursor.execute(statement, [*shared.values(), *joined])
        return Inserted(*cursor.fetchone())


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    return "" if value is None else str(value)


@lru_cache(maxsize=256)
def _insert_statement(
    db: str, shared: tuple[str, ...], varying: tuple[str, ...], relative: bool, conflict: str, now: str
) -> str:
    def cast(text: str, name: str) -> str:
        return f"{text}::{_FIELDS[name].cast_db_type(connections[db])}"

    values = [f"{now} + %s::interval" if name == "run_after" and relative else cast("%s", name) for name in shared]
    values += [cast(f"nullif(given.{name}, '')", name) for name in varying]
    arrays = ", ".join(["string_to_array(%s, E'\\x1f')"] * len(varying))
    source = f" FROM unnest({arrays}) AS given({', '.join(varying)})" if varying else ""
    return (
        f"WITH inserted AS (INSERT INTO jobmaster_job (created_at, {', '.join(shared + varying)}) "
        f"SELECT {now}, {', '.join(values)}{source}{conflict} RETURNING 1) SELECT count(*), {now} FROM inserted"
    )


def update(db: str, changes: dict[UUID, Columns]) -> None:
    """Give each job its own values. The caller holds the rows' locks."""
    connection = connections[db]
    alike: dict[tuple[str, ...], list[list[Any]]] = {}
    for pk, columns in changes.items():
        values = [_prepare(connection, name, value) for name, value in (columns | {"id": pk}).items()]
        alike.setdefault(tuple(columns), []).append(values)
    with connection.cursor() as cursor:
        for names, rows in alike.items():
            cursor.executemany(f"UPDATE jobmaster_job SET {', '.join(f'{n} = %s' for n in names)} WHERE id = %s", rows)
