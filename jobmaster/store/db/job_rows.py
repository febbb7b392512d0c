"""Writing many job rows at once. The ORM's bulk_create and bulk_update cost many times as much for each row."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, JSONField

from jobmaster.models import Job
from jobmaster.store.db import clock
from jobmaster.values import payload

# Values by column. JSON columns hold their text, and ids their hex digits.
Columns = dict[str, Any]

_FIELDS: "dict[str, Field[Any, Any]]" = {field.attname: field for field in Job._meta.concrete_fields}
_JSON_COLUMNS = frozenset(name for name, field in _FIELDS.items() if isinstance(field, JSONField))
_DEFAULTS: Columns = {
    name: field.get_default()
    for name, field in _FIELDS.items()
    if not field.null and field.has_default() and not callable(field.default)
}
_ALL_DEFAULTS: Columns = dict.fromkeys(_FIELDS) | _DEFAULTS


def insert(db: str, shared: Columns, rows: Sequence[Columns], *, skip_conflicts: bool = False) -> None:
    """Insert `shared | row` for each row. All rows have the same keys. A shared `run_after` may be a time from now."""
    connection = connections[db]
    shared = {name: value for name, value in (_DEFAULTS | shared).items() if name not in rows[0]}
    conflict = " ON CONFLICT DO NOTHING" if skip_conflicts else ""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(*_from_arrays(connection, shared, rows, conflict))
            return
        now = shared.setdefault("created_at", clock.now(db))
        if isinstance(shared.get("run_after"), timedelta):
            shared["run_after"] += now
        columns = [*shared, *rows[0]]
        constants = [_prepare(connection, name, value) for name, value in shared.items()]
        cursor.executemany(
            f"INSERT INTO jobmaster_job ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))}){conflict}",
            [constants + [_prepare(connection, name, value) for name, value in row.items()] for row in rows],
        )


def _prepare(connection: BaseDatabaseWrapper, column: str, value: Any) -> Any:
    return value if column in _JSON_COLUMNS else _FIELDS[column].get_db_prep_save(value, connection)


def _from_arrays(
    connection: BaseDatabaseWrapper, shared: Columns, rows: Sequence[Columns], conflict: str
) -> tuple[str, list[Any]]:
    def cast(text: str, name: str) -> str:
        return f"{text}::{_FIELDS[name].cast_db_type(connection)}"

    now, varying = clock.now_sql(), list(rows[0])
    values = [f"{now} + %s::interval" if _is_delay(*column) else cast("%s", column[0]) for column in shared.items()]
    values += [cast(f"nullif(given.{name}, '')", name) for name in varying]
    # One delimited text for each column is far cheaper to send than an array. JSON and names escape the delimiter.
    arrays = ", ".join(["string_to_array(%s, E'\\x1f')"] * len(varying))
    joined = ["\x1f".join([v if type(v := row[name]) is str else _as_text(v) for row in rows]) for name in varying]
    statement = (
        f"INSERT INTO jobmaster_job (created_at, {', '.join([*shared, *varying])}) SELECT {now}, {', '.join(values)} "
        f"FROM unnest({arrays}) AS given({', '.join(varying)}){conflict}"
    )
    return statement, [*shared.values(), *joined]


def _is_delay(column: str, value: object) -> bool:
    return column == "run_after" and isinstance(value, timedelta)


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} seconds"
    return "" if value is None else str(value)


def insert_one(db: str, shared: Columns, row: Columns) -> datetime:
    """The same for one job, as cheaply as can be. Returns its `created_at`."""
    connection = connections[db]
    if connection.vendor != "postgresql":
        now = clock.now(db)
        insert(db, shared | {"created_at": now}, [row])
        return now
    constants = dict(shared)
    own = row | {"metadata": constants.pop("metadata")}
    if isinstance(shared["run_after"], datetime):
        own["run_after"] = constants.pop("run_after")
    with connection.cursor() as cursor:
        cursor.execute(_single_statement(db, tuple(constants.items()), tuple(own), clock.now_sql()), list(own.values()))
        created_at: datetime = cursor.fetchone()[0]
    return created_at


@lru_cache(maxsize=512)
def _single_statement(db: str, constants: tuple[tuple[str, Any], ...], own: tuple[str, ...], now: str) -> str:
    """What is the same for each call of a definition is quoted once, and kept."""
    fixed = {name: value for name, value in (_DEFAULTS | dict(constants)).items() if name not in own}
    template = ", ".join(f"{now} + %s" if _is_delay(*column) else "%s" for column in fixed.items())
    quoted = connections[db].ops.compose_sql(template, list(fixed.values()))  # type: ignore[attr-defined]
    return (
        f"INSERT INTO jobmaster_job (created_at, {', '.join([*fixed, *own])}) "
        f"VALUES ({now}, {quoted.replace('%', '%%')}{', %s' * len(own)}) RETURNING created_at"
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


def instance(db: str, columns: Columns, created_at: datetime) -> Job:
    """The job that these columns make, without reading it back."""
    values: Columns = _ALL_DEFAULTS | columns | {"id": UUID(columns["id"]), "created_at": created_at}
    for name in _JSON_COLUMNS & columns.keys():
        values[name] = payload.loads(values[name])
    if isinstance(values["run_after"], timedelta):
        values["run_after"] += created_at
    return Job.from_db(db, list(values), list(values.values()))
