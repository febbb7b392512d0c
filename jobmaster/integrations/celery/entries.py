"""The key-value table. A task's read or write is one statement, by hand, as the ORM would cost more than the task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from django.db import connections, router

from jobmaster.integrations.celery.models import Entry
from jobmaster.store.db import clock, outages
from jobmaster.store.db.dialects import frequent
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import drop_if_broken, table
from jobmaster.worker.runner.attribution import current_attempt

Answer = TypeVar("Answer")

_WRITE = """
    INSERT INTO jobmaster_celery_entry AS entry (key, value, is_final, is_alias, stored_at)
    VALUES (%s, %s, %s, %s, {} + %s)
    ON CONFLICT (key) DO UPDATE SET
        value = excluded.value, is_final = excluded.is_final, is_alias = excluded.is_alias,
        stored_at = excluded.stored_at
    WHERE NOT entry.is_final
"""
_READ = "SELECT key, value, is_alias FROM jobmaster_celery_entry WHERE key IN ({})"
# However short `result_expires` is, a mark is remembered for this many seconds more.
_MARKED_FOR = 86_400


def database() -> str:
    return router.db_for_write(Entry)


def now() -> float:
    return clock.now(database()).timestamp()


def drop_broken_connection() -> bool:
    """The task shares it. It may have been lost while the task ran, or stopped in the middle of a query."""
    return drop_if_broken(database())


def surely(work: Callable[[], Answer]) -> Answer:
    """For work that is safe to repeat. A running task waits for the database, or an outage would fail its chain."""
    return outages.outlast(database(), work, _is_running, reconnects=True)


def _is_running() -> bool:
    attempt = current_attempt()
    return bool(attempt and not (attempt.stop or attempt.is_over))


def write(key: bytes, value: bytes, *, is_final: bool = False, is_alias: bool = False, kept_longer: float = 0) -> None:
    db = database()
    sql = _WRITE.format(frequent.unix_time(db))
    surely(partial(frequent.write, db, sql, [key, value, is_final, is_alias, kept_longer]))


def _select(keys: Sequence[bytes]) -> list[tuple[Any, ...]]:
    with connections[database()].cursor() as cursor:
        cursor.execute(_READ.format(", ".join(["%s"] * len(keys))), keys)
        return list(cursor.fetchall())


def read(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    rows = _rows(keys)
    targets = _rows([value for value, is_alias in rows.values() if is_alias])
    found = {key: targets.get(row[0]) if row[1] else row for key, row in rows.items()}
    return {key: row[0] for key, row in found.items() if row and not row[1]}


def _rows(keys: Sequence[bytes]) -> dict[bytes, tuple[bytes, bool]]:
    rows: dict[bytes, tuple[bytes, bool]] = {}
    for page in batches(keys):
        found = surely(partial(_select, page))
        rows |= {bytes(key): (bytes(value), is_alias) for key, value, is_alias in found}
    return rows


def delete(key: bytes) -> None:
    table(Entry, database()).filter(key=key).delete()


def mark_revoked(task_id: str) -> None:
    write(f"revoked-{task_id}".encode(), b"", kept_longer=_MARKED_FOR)


def is_revoked(task_id: str) -> bool:
    return bool(_rows([f"revoked-{task_id}".encode()]))


def _handed_over_key(job_id: object) -> bytes:
    return f"handed-over-{job_id}".encode()


def mark_handed_over(job_id: object) -> bool:
    """False if another run of the job has done so. One that has yet to commit is waited for."""
    db, key = database(), _handed_over_key(job_id)
    with connections[db].cursor() as cursor:
        cursor.execute(_WRITE.format(frequent.unix_time(db)), [key, b"", True, False, _MARKED_FOR])
        return bool(cursor.rowcount)


def has_handed_over(job_id: object) -> bool:
    """Whether the job's task has sent what follows it. Then it is done, whatever became of its process."""
    return bool(_rows([_handed_over_key(job_id)]))
