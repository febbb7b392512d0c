"""Hints that there is something to do. Polling is the truth: a lost hint costs time and nothing else.

A hint is sent after the commit and outside the caller's transaction, because NOTIFY serialises commits. A sender says
nothing again for QUIET seconds, so whoever hears a hint looks once more after that time.
"""

import logging
import time
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Final, NamedTuple

from django.db import DatabaseError, InterfaceError, connections, transaction

from jobmaster.store.db.transactions import is_inside_a_test_case

logger = logging.getLogger("jobmaster")

QUIET = 0.01
_CHANNEL = "jobmaster"
_SQLITE_LOOK_INTERVAL = 0.02
_REMEMBERED_HINTS = 1000


class Topic:
    DUE: Final = "due"  # a bucket has a job to claim
    RETURNED: Final = "returned"  # the same, and it may be ahead of jobs already claimed
    BUCKETS: Final = "buckets"  # when or whether something can be claimed has changed
    CLAIMS: Final = "claims"  # a claimed job was cancelled or released
    WORKERS: Final = "workers"
    SCHEDULES: Final = "schedules"
    DECLARATIONS: Final = "declarations"
    WAITLISTS: Final = "waitlists"
    HOUSEKEEPING: Final = "housekeeping"  # there is something to forward or purge
    ANYTHING: Final = "anything"


class Hint(NamedTuple):
    topic: str
    lane: str = ""
    priority: int = 0


_last_sent: dict[tuple[str, str, Hint], float] = {}


def send(db: str, cluster: str, hint: Hint) -> None:
    connection = connections[db]
    if connection.vendor != "postgresql":
        return
    if connection.in_atomic_block:
        # A project's tests may count their commit callbacks.
        if not is_inside_a_test_case(db):
            transaction.on_commit(partial(_notify, db, cluster, hint), using=db)
    elif connection.get_autocommit():
        _notify(db, cluster, hint)


def _notify(db: str, cluster: str, hint: Hint) -> None:
    now = time.monotonic()
    if now - _last_sent.get((db, cluster, hint), -QUIET) < QUIET:
        return
    if len(_last_sent) > _REMEMBERED_HINTS:
        _last_sent.clear()
    _last_sent[db, cluster, hint] = now
    try:
        with connections[db].cursor() as cursor:
            cursor.execute(_statement(db, cluster, hint))
    except (DatabaseError, InterfaceError) as error:
        # The work is committed, and the caller must not think otherwise.
        logger.warning("Could not wake the workers; they will find the work by polling: %s", error)


@lru_cache(maxsize=_REMEMBERED_HINTS)
def _statement(db: str, cluster: str, hint: Hint) -> str:
    text = "\n".join([cluster, *map(str, hint)])
    return str(connections[db].ops.compose_sql(f"NOTIFY {_CHANNEL}, %s", [text]))  # type: ignore[attr-defined]


class Listener:
    """Hears one cluster's hints on the calling thread's connection, for as long as that connection lasts."""

    def __init__(self, db: str, cluster: str) -> None:
        self._connection = connections[db]
        self._cluster = cluster
        self._data_version = None
        if self._connection.vendor == "postgresql":
            with self._connection.cursor() as cursor:
                # A pooler gives its clients a made-up process id. Behind one, LISTEN would stay on a server connection
                # and pile its notifications up in other clients.
                (backend,) = cursor.execute("SELECT pg_backend_pid()").fetchone()
                if backend == self._connection.connection.info.backend_pid:
                    cursor.execute(f"LISTEN {_CHANNEL}")

    def hear(self, seconds: float) -> Iterator[Hint]:
        """Wait that long at most for the next hints."""
        if self._connection.vendor == "sqlite":
            yield from self._notice_writes(seconds)
            return
        with self._connection.wrap_database_errors:
            for notification in self._connection.connection.notifies(timeout=seconds, stop_after=1):
                match notification.payload.split("\n"):
                    case [self._cluster, topic, lane, priority] if priority.isdecimal():
                        yield Hint(topic, lane, int(priority))

    def _notice_writes(self, seconds: float) -> Iterator[Hint]:
        """SQLite has no NOTIFY, but tells very cheaply whether anyone else has written."""
        time.sleep(min(seconds, _SQLITE_LOOK_INTERVAL))
        with self._connection.cursor() as cursor:
            version = cursor.execute("PRAGMA data_version").fetchone()
        if version != self._data_version:
            self._data_version = version
            yield Hint(Topic.ANYTHING)
