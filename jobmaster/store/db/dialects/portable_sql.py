"""Statements that both databases take, where the ORM cannot say it or costs many times as much."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import RawSQL

from jobmaster.store.db import dialects
from jobmaster.store.db.job_columns import FIELDS, JSON_COLUMNS, Columns, sql_names
from jobmaster.store.db.paging import batches
from jobmaster.values.priority import Priority


def _prepared(connection: BaseDatabaseWrapper, columns: Columns) -> list[Any]:
    return [
        value if name in JSON_COLUMNS else FIELDS[name].get_db_prep_save(value, connection)
        for name, value in columns.items()
    ]


def insert_jobs(db: str, shared: Columns, rows: Sequence[Columns], *, skip_conflicts: bool) -> None:
    connection, names = connections[db], [*shared, *rows[0]]
    constants = _prepared(connection, shared)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO jobmaster_job ({sql_names(*names)}) VALUES ({', '.join(['%s'] * len(names))})"
            + " ON CONFLICT DO NOTHING" * skip_conflicts,
            [constants + _prepared(connection, row) for row in rows],
        )


def update_jobs(db: str, changes: Mapping[UUID, Columns]) -> None:
    connection = connections[db]
    alike: dict[tuple[str, ...], list[list[Any]]] = {}
    for pk, columns in changes.items():
        alike.setdefault(tuple(columns), []).append(_prepared(connection, columns | {"id": pk}))
    with connection.cursor() as cursor:
        for names, rows in alike.items():
            assignments = ", ".join(f"{sql_names(name)} = %s" for name in names)
            cursor.executemany(f"UPDATE jobmaster_job SET {assignments} WHERE id = %s", rows)


def pin_absorbing_jobs(db: str, cluster: str, name: str, unique_keys: list[str]) -> dict[UUID, tuple[str, bool]]:
    """By id, each one's key and whether it expires. The ORM cannot take this lock.

    The flag is spelt twice, because SQLite matches an index's condition by its spelling, and Django has had two.
    """
    with connections[db].cursor() as cursor:
        cursor.execute(
            "SELECT id, unique_key, expires_at IS NOT NULL FROM jobmaster_job "
            "WHERE absorbs_duplicates AND absorbs_duplicates = %s "
            f"AND cluster = %s AND name = %s AND unique_key IN ({', '.join(['%s'] * len(unique_keys))})"
            + dialects.of(db).for_key_share,
            [True, cluster, name, *unique_keys],
        )
        return {UUID(str(job_id)): (key, expires) for job_id, key, expires in cursor.fetchall()}


def position_among(db: str, ids: Sequence[UUID]) -> RawSQL:
    """Orders jobs as `ids` does, with one parameter however many they are."""
    if dialects.of(db).has_job_statements:
        return RawSQL("%s::jsonb -> jobmaster_job.id::text", [json.dumps({str(pk): n for n, pk in enumerate(ids)})])
    return RawSQL("instr(%s, jobmaster_job.id)", [" ".join(pk.hex for pk in ids)])


def jobs_and_guests(guests: str, connection: BaseDatabaseWrapper) -> tuple[str, list[Any]]:
    """A SELECT of the job table and of more rows, which are given as a JSON array of arrays."""
    if connection.vendor == "postgresql":
        values = [f"(value->>{n})::{field.cast_db_type(connection)}" for n, field in enumerate(FIELDS.values())]
        source = "json_array_elements(%s::json)"
    else:
        values, source = [f"json_extract(value, '$[{n}]')" for n in range(len(FIELDS))], "json_each(%s)"
    own = f"SELECT {sql_names(*FIELDS)} FROM jobmaster_job"
    return f"{own} UNION ALL SELECT {', '.join(values)} FROM {source}", [guests]


_INSERT_TALLIES = """
    INSERT INTO jobmaster_tally (at, span, cluster, name, outcome, count,
        run_seconds, longest_run, run_histogram, wait_seconds, longest_wait, wait_histogram)
    VALUES
"""
_TALLY = "(%s, 0, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)"
# An old SQLite takes 999 parameters.
_TALLIES_AT_ONCE = 90


def insert_tallies(db: str, at: datetime, rows: Sequence[Sequence[Any]]) -> None:
    """Each row has the columns from `cluster` on. Every batch of outcomes would pay bulk_create's fixed cost."""
    connection = connections[db]
    moment = connection.ops.adapt_datetimefield_value(at)
    for some in batches(rows, _TALLIES_AT_ONCE):
        with connection.cursor() as cursor:
            values = [value for row in some for value in (moment, *row)]
            cursor.execute(_INSERT_TALLIES + ", ".join([_TALLY] * len(some)), values)


MOST_LANES = 1000

# Steps through the index from lane to lane, so that the cost does not grow with the number of jobs. Backwards, because
# the entries of finished jobs, which an old snapshot keeps from being cleaned up, are at the front.
_QUEUED = "FROM jobmaster_job WHERE status = 'queued' AND cluster = %(cluster)s"
_IN_BUCKET = f"SELECT run_after {_QUEUED} AND lane = lanes.name AND priority = priorities.column1"


def _ends(turn: str) -> str:
    return f"""({_IN_BUCKET} AND {turn} AND run_after <= %(now)s ORDER BY run_after {{direction}} LIMIT 1),
        ({_IN_BUCKET} AND {turn} AND run_after > %(now)s ORDER BY run_after LIMIT 1)"""


_SURVEY = f"""
    WITH RECURSIVE lanes(name, position) AS (
        SELECT (SELECT lane {_QUEUED} ORDER BY lane DESC LIMIT 1), 1
        UNION ALL
        SELECT (SELECT lane {_QUEUED} AND lane < lanes.name ORDER BY lane DESC LIMIT 1), position + 1
        FROM lanes WHERE name IS NOT NULL AND position < {MOST_LANES}
    )
    SELECT name, column1, {_ends("turn = 0")}, {_ends("turn > 0")}
    FROM lanes, (VALUES {", ".join(f"({value})" for value in Priority.values)}) AS priorities
    WHERE name IS NOT NULL
"""


def as_moment(connection: BaseDatabaseWrapper, value: datetime | str) -> datetime:
    """SQLite gives text, or a time with no zone."""
    parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=connection.timezone)).astimezone(UTC)


def survey_buckets(
    db: str, cluster: str, now: datetime, *, newest_first: bool
) -> list[tuple[str, int, bool, datetime | None, datetime | None]]:
    """The `run_after` of a due job, and of the next to fall due, by lane, priority and whether the jobs have keys."""
    connection = connections[db]
    moment = partial(as_moment, connection)
    with connection.cursor() as cursor:
        cursor.execute(
            _SURVEY.format(direction="DESC" if newest_first else "ASC"),
            {"cluster": cluster, "now": connection.ops.adapt_datetimefield_value(now)},
        )
        rows = sorted(cursor.fetchall())
    return [
        (lane, priority, is_keyed, due and moment(due), later and moment(later))
        for lane, priority, *ends in rows
        for is_keyed, (due, later) in ((False, ends[:2]), (True, ends[2:]))
    ]
