"""The two statements that every job with steps sends: reading its steps, and storing one."""

from datetime import timedelta
from functools import lru_cache
from typing import Any

from django.db import OperationalError, connections

from jobmaster.store.db import clock, dialects
from jobmaster.store.db.dialects import postgresql_plans
from jobmaster.store.db.dialects.postgresql_fence import is_conflict
from jobmaster.store.db.dialects.postgresql_jobs import current_time
from jobmaster.values.attempts import Hold

_READ = "SELECT name, kind, value, finished_at IS NOT NULL, timed_out FROM jobmaster_step WHERE job_id = %s"
_WRITE = """
    INSERT INTO jobmaster_step (job_id, name, kind, value, started_at, finished_at)
    SELECT id, %s, %s, %s, {started_at}, {finished_at} FROM jobmaster_job WHERE id = %s AND claim = %s {lock}
    ON CONFLICT (job_id, name) DO UPDATE SET value = excluded.value, finished_at = excluded.finished_at
    WHERE jobmaster_step.finished_at IS NULL
"""


def _hex(uuid: str) -> str:
    return uuid.replace("-", "")


def read(db: str, job_id: str) -> list[tuple[Any, ...]]:
    """For each step: its name, kind and value, whether it has finished, and whether by timing out."""
    with connections[db].cursor() as cursor:
        rows: list[tuple[Any, ...]] = cursor.execute(_READ, [_hex(job_id)]).fetchall()
    return rows


@lru_cache(maxsize=8)
def _write_on_postgresql(now: str, is_finished: bool) -> str:
    started_at = f"{now} - make_interval(secs => %s)"
    return _WRITE.format(started_at=started_at, finished_at=now if is_finished else "NULL", lock="FOR NO KEY UPDATE")


def write(hold: Hold, step: tuple[str, str, str], took: float, *, is_finished: bool) -> bool:
    """`step` is a name, a kind and a value. It waits for the job's row. False if the claim or the step has ended."""
    connection = connections[db := hold.database]
    own = _hex(hold.job_id), _hex(hold.token)
    if not dialects.of_connection(connection).has_job_statements:
        sql, now = _WRITE.format(started_at="%s", finished_at="%s", lock=""), clock.now(db)
        moments = now - timedelta(seconds=took), now if is_finished else None
        with connection.cursor() as cursor:
            cursor.execute(sql, [*step, *map(connection.ops.adapt_datetimefield_value, moments), *own])
            return bool(cursor.rowcount)
    sql = _write_on_postgresql(current_time(), is_finished)
    connection.ensure_connection()
    while True:
        try:
            return bool(postgresql_plans.execute(connection, sql, [*step, f"{took:f}", *own]).command_tuples)
        except OperationalError as error:
            # On a server whose default is REPEATABLE READ, the worker has just written news to the row.
            if connection.in_atomic_block or not is_conflict(error):
                raise
