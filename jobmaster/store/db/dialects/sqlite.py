"""A session on SQLite. Its clock is the host's, and its one write lock stands in for all others."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import OperationalError

from jobmaster.store.db.dialects.base import Connection, Dialect, Hearing, TimeLimitReached
from jobmaster.store.db.dialects.sessions import SQLiteSession

_LOOK_INTERVAL = 0.02
# Of SQLite's virtual machine: about a millisecond.
_INSTRUCTIONS = 20_000


class SQLite(Dialect):
    can_hold_jobs = True
    session_class = SQLiteSession

    def begin(self, connection: Connection, *, is_own: bool) -> None:
        """Take the write lock, which stands in for row locks."""
        with connection.cursor() as cursor:
            cursor.execute("UPDATE jobmaster_lane SET paused = paused WHERE 0")

    def is_contention(self, error: Exception) -> bool:
        return getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY

    def listen(self, connection: Connection) -> Hearing:
        return _Writes(connection)

    @contextmanager
    def time_limit(self, connection: Connection, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        connection.ensure_connection()
        connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, _INSTRUCTIONS)
        try:
            yield
        except OperationalError as error:
            if getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise TimeLimitReached from None
            raise
        finally:
            connection.connection.set_progress_handler(None, 0)

    def on_connect(self, connection: Connection) -> None:
        """Keep "database is locked" from a project that has chosen no `transaction_mode` or `timeout` of its own.

        By default, a transaction that reads and then writes fails at once if a worker has written in between. And
        waiting writers take no turns, so beside a busy worker five seconds may not be enough.
        """
        options = connection.settings_dict["OPTIONS"]
        if "transaction_mode" not in options:
            connection.transaction_mode = "IMMEDIATE"  # type: ignore[attr-defined]
        if "timeout" not in options:
            connection.connection.execute("PRAGMA busy_timeout = 30000")

    def prepare_for_workers(self, connection: Connection) -> None:
        """Otherwise one long read, such as an export's, would stop every heartbeat and every request that writes."""
        if not connection.in_atomic_block:
            with connection.cursor() as cursor:
                cursor.execute("PRAGMA journal_mode = WAL")

    def is_gone(self, connection: Connection) -> bool:
        try:
            connection.connection.cursor()
        except sqlite3.ProgrammingError:
            return True
        return False

    def is_in_transaction(self, connection: Connection) -> bool:
        return not self.is_gone(connection) and connection.connection.in_transaction


class _Writes(Hearing):
    """SQLite has no NOTIFY, but tells very cheaply whether anyone else has written."""

    is_listening = True

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._version = None

    def hear(self, seconds: float) -> Iterable[None]:
        time.sleep(min(seconds, _LOOK_INTERVAL))
        with self._connection.cursor() as cursor:
            before, self._version = self._version, cursor.execute("PRAGMA data_version").fetchone()
        return [None] if self._version != before else []
