"""Inserting and claiming jobs, each in one statement for a whole batch.

A claim locks its rows first, passing over those that others hold, and then updates them by `ctid`, which saves a second
search of the index. A `ctid` is unique only within one partition, so the update checks each row's id again.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.models import DateTimeField, DurationField, JSONField, UUIDField

from jobmaster.models import Job
from jobmaster.models.django_internals import quoted
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.postgresql import now_sql
from jobmaster.store.db.job_columns import DEFAULTS, FIELDS, MAY_BE_DELAYS, Columns, is_delay, sql_names
from jobmaster.values.attempts import Assignment, Batch, Claim, Claimant, Place

Status = Job.Status

_LOCK = "SELECT ctid, id FROM jobmaster_job WHERE {} FOR NO KEY UPDATE SKIP LOCKED"
# A row that lies in the table itself, and in no partition, is spared the second check.
_IS_LOCKED = """ctid = ANY(ARRAY(SELECT ctid FROM locked))
    AND (tableoid = 'jobmaster_job'::regclass OR id IN (SELECT id FROM locked))"""


def current_time() -> str:
    """As SQL."""
    faked = clock.faked()
    return f"'{faked.isoformat()}'::timestamptz" if faked else now_sql(clock.ahead())


def _with_locked(conditions: Sequence[str]) -> str:
    parts = " UNION ALL ".join(f"SELECT * FROM ({_LOCK.format(condition)}) AS part" for condition in conditions)
    return f"WITH locked AS MATERIALIZED ({parts}) "


def insert(db: str, shared: Columns, rows: Sequence[Columns], *, skip_conflicts: bool) -> None:
    connection = connections[db]

    def cast(text: str, name: str) -> str:
        return f"{text}::{FIELDS[name].cast_db_type(connection)}"

    now, varying = current_time(), list(rows[0])
    values = [f"{now} + %s::interval" if is_delay(*column) else cast("%s", column[0]) for column in shared.items()]
    values += [cast(f"nullif(given.{name}, '')", name) for name in varying]
    # One delimited text for each column is far cheaper to send than an array. JSON and names escape the delimiter.
    arrays = ", ".join(["string_to_array(%s, E'\\x1f')"] * len(varying))
    joined = ["\x1f".join([v if type(v := row[name]) is str else _as_text(v) for row in rows]) for name in varying]
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO jobmaster_job (created_at, {sql_names(*shared, *varying)}) SELECT {now}, {', '.join(values)} "
            f"FROM unnest({arrays}) AS given({', '.join(varying)})" + " ON CONFLICT DO NOTHING" * skip_conflicts,
            [*map(_as_parameter, shared.values()), *joined],
        )


def _as_parameter(value: Any) -> Any:
    """A duration goes as seconds: the length of a day depends on the session's time zone."""
    return f"{value.total_seconds():f} seconds" if isinstance(value, timedelta) else value


def _as_text(value: object) -> str:
    return "" if value is None else str(_as_parameter(value))


def insert_one(db: str, shared: Columns, row: Columns) -> datetime:
    """Returns its `created_at`."""
    constants = dict(shared)
    own = row | {"metadata": constants.pop("metadata")}
    for name in MAY_BE_DELAYS:
        if isinstance(shared.get(name), datetime):
            own[name] = constants.pop(name)
    if "envelope" in constants:
        own |= {name: constants.pop(name, None) for name in ("envelope", "reference")}
    with connections[db].cursor() as cursor:
        cursor.execute(_single_insert(db, tuple(constants.items()), tuple(own), current_time()), list(own.values()))
        created_at: datetime = cursor.fetchone()[0]
    return created_at


@lru_cache(maxsize=512)
def _single_insert(db: str, constants: tuple[tuple[str, Any], ...], own: tuple[str, ...], now: str) -> str:
    """What is the same for each call of a definition is quoted once, and kept."""
    fixed = {name: value for name, value in (DEFAULTS | dict(constants)).items() if name not in own}
    template = ", ".join(f"{now} + %s::interval" if is_delay(*column) else "%s" for column in fixed.items())
    values = quoted(db, template, list(map(_as_parameter, fixed.values()))).replace("%", "%%")
    return (
        f"INSERT INTO jobmaster_job (created_at, {sql_names(*fixed, *own)}) "
        f"VALUES ({now}, {values}{', %s' * len(own)}) RETURNING created_at"
    )


_MAY_EXPIRE = "expires_at IS NOT NULL AND started_at IS NULL"
# The fields of an Assignment that are not simply the column of their name.
_WORKED_OUT = {
    "attempt": "attempts + 1",
    "is_last_attempt": "retries_used >= max_retries",
    "waited": "date_part('epoch', {now} - greatest(run_after, created_at, started_at))",
    "limited": "coalesce(singleton_key, concurrency_key, rate_key) IS NOT NULL",
    "is_watched": f"recovered OR singleton_key IS NOT NULL OR ({_MAY_EXPIRE})",
    "expires_in": f"CASE WHEN {_MAY_EXPIRE} THEN date_part('epoch', expires_at - {{now}}) END",
    "may_share": "max_retries > 0 AND NOT runs_alone",
    "envelope": "CASE WHEN octet_length(envelope) > 65536 THEN '' ELSE envelope END",
}


def _as_assigned(name: str) -> str:
    """Times are numbers, which load many times faster."""
    if isinstance(FIELDS[name], DateTimeField | DurationField):
        return f"date_part('epoch', {sql_names(name)})"
    return sql_names(name) + "::text" * isinstance(FIELDS[name], JSONField | UUIDField)


# An Assignment, then what orders the jobs.
_CLAIMED = ", ".join(_WORKED_OUT.get(n) or _as_assigned(n) for n in (*Assignment._fields, "priority", "run_after"))
# A condition that always holds. A session may be set to round floats, and this undoes that until the transaction ends.
_FLOATS_ARE_EXACT = "(SELECT set_config('extra_float_digits', '3', true)) IS NOT NULL"

# A job that has stopped absorbing duplicates, and is still pinned by those that it absorbed, could not start.
IS_NOT_LEFT_TO_ITS_CALLERS = """(unique_key IS NULL OR absorbs_duplicates
    OR (SELECT true FROM jobmaster_job AS same WHERE same.ctid = jobmaster_job.ctid AND same.id = jobmaster_job.id
        FOR UPDATE SKIP LOCKED))"""


@lru_cache(maxsize=256)
def _conditions(db: str, cluster: str, lane: str, claimant: Claimant) -> tuple[str, str]:
    """That a job is one for this worker, and that its lane is not paused. Quoted once, as there may be many names."""
    fits = quoted(db, "cluster = %s AND lane = %s AND name = ANY(%s::text[])", [cluster, lane, list(claimant.names)])
    if claimant.unfit_call_forms:
        fits += quoted(db, f" AND {sql_names('call_form')} <> ALL(%s::bigint[])", [list(claimant.unfit_call_forms)])
    if claimant.shared_names:
        is_shared = quoted(db, f"name = ANY(%s::text[]) AND {_WORKED_OUT['may_share']}", [list(claimant.shared_names)])
        # A CASE has no statistics, which could make the planner think such jobs rare and sort the whole bucket.
        fits += f" AND CASE WHEN {is_shared} THEN {claimant.takes_shared} ELSE {not claimant.takes_shared} END"
    fits += "" if claimant.runs_occurrences else " AND schedule_id IS NULL"
    paused = quoted(db, "SELECT FROM jobmaster_lane WHERE cluster = %s AND name = %s AND paused", [cluster, lane])
    return fits, f"NOT EXISTS ({paused})"


def claim(
    db: str,
    cluster: str,
    claimant: Claimant,
    lane: str,
    quotas: Mapping[int, int],
    after: Mapping[int, Place],
    token: UUID,
) -> Batch:
    now, (fits, lane_is_open) = current_time(), _conditions(db, cluster, lane, claimant)
    buckets = []
    for priority, quota in quotas.items():
        beyond = ""
        if priority in after:
            moment, last_id = after[priority]
            beyond = f"AND (run_after, id) > ('{moment.isoformat()}', '{UUID(last_id)}')"
        buckets.append(
            f"status = '{Status.QUEUED}' AND {fits} AND priority = {priority:d} AND turn = 0 AND run_after <= {now} "
            f"{beyond} AND {IS_NOT_LEFT_TO_ITS_CALLERS} ORDER BY run_after, id LIMIT {quota:d}"
        )
    with connections[db].cursor() as cursor:
        cursor.execute(
            f"""{_with_locked(buckets)} UPDATE jobmaster_job
            SET status = '{Status.CLAIMED}', claim = '{token}', worker_id = '{claimant.worker_id}'
            WHERE {_IS_LOCKED} AND {lane_is_open} AND {_FLOATS_ARE_EXACT}
            RETURNING {_CLAIMED.format(now=now)}"""
        )
        rows = cursor.fetchall()
    rows.sort(key=itemgetter(-1, 0))
    rows.sort(key=itemgetter(-2), reverse=True)
    here, new, text = time.monotonic(), tuple.__new__, str(token)
    claims = [Claim(new(Assignment, row[:-2]), text, lane, row[-2], here) for row in rows]
    last = {row[-2]: row for row in rows}
    reached = {priority: (datetime.fromtimestamp(row[-1], UTC), row[0]) for priority, row in last.items()}
    return Batch(claims, reached)


def claim_locked(
    db: str, ids: Sequence[str], worker_id: UUID, lane: str, token: UUID, margin: timedelta, shortest_hold: timedelta
) -> list[Claim]:
    """For jobs that have passed their gates, and whose rows the caller holds."""
    now = current_time()
    with connections[db].cursor() as cursor:
        cursor.execute(
            f"""UPDATE jobmaster_job
            SET status = '{Status.CLAIMED}', claim = '{token}', worker_id = '{worker_id}',
                blocked_on = NULL, blocked_key = '', gates_passed = 3,
                slot_held_until = CASE WHEN coalesce(singleton_key, concurrency_key) IS NOT NULL THEN
                    {now} + greatest(extract(epoch FROM timeout + stop_grace) + %s, %s) * interval '1 second' END
            WHERE id = ANY((SELECT %s::uuid[])::uuid[]) AND {_FLOATS_ARE_EXACT}
            RETURNING {_CLAIMED.format(now=now)}""",
            [margin.total_seconds(), shortest_hold.total_seconds(), "{" + ",".join(ids) + "}"],
        )
        rows = cursor.fetchall()
    here, new, text = time.monotonic(), tuple.__new__, str(token)
    return [Claim(new(Assignment, row[:-2]), text, lane, row[-2], here) for row in rows]
