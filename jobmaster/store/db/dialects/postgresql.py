"""A session on PostgreSQL."""

import hashlib
import os
import select
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import psycopg
from django.db import OperationalError, transaction
from psycopg.errors import LockNotAvailable, QueryCanceled
from psycopg.pq import TransactionStatus

from jobmaster.models.django_internals import quoted
from jobmaster.store.db.dialects import postgresql_fence, postgresql_sessions
from jobmaster.store.db.dialects.base import Connection, Dialect, Hearing, TimeLimitReached
from jobmaster.store.db.dialects.sessions import Backend

_CHANNEL = "jobmaster"
_USUAL_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '5s'"
# The isolation level is stated because a limit is counted after its lock is taken, and must see what came before.
_OWN_TRANSACTION = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    f"{_USUAL_LOCK_TIMEOUT}; SET LOCAL idle_in_transaction_session_timeout = '10s'"
)
# The connection, a conflict or deadlock, too many connections, `lock_timeout`, and a server that stops or starts.
_PASSING_STATES = ("08", "40", "53300", "55P03", "57P")
_OLDEST_TRANSACTION = """
    SELECT pid, statement_timestamp() - xact_start FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
        AND xact_start < statement_timestamp() - make_interval(secs => %s)
    ORDER BY xact_start LIMIT 1
"""


def now_sql(ahead: timedelta) -> str:
    """Not now(), which stands still for the length of the caller's transaction."""
    return f"(statement_timestamp() + interval '{ahead.total_seconds():f} s')" if ahead else "statement_timestamp()"


def is_direct(connection: Connection) -> bool:
    """A pooler gives its clients a made-up process id."""
    with connection.cursor() as cursor:
        (backend,) = cursor.execute("SELECT pg_backend_pid()").fetchone()
    return bool(backend == connection.connection.info.backend_pid)


def _keys(names: Iterable[str]) -> dict[int, str]:
    """In the order in which everybody takes them."""
    digests = {hashlib.blake2b(f"jobmaster {name}".encode(), digest_size=8).digest(): name for name in names}
    return dict(sorted((int.from_bytes(digest, signed=True), name) for digest, name in digests.items()))


def _each(keys: Iterable[int]) -> str:
    return f"FROM unnest('{{{','.join(map(str, keys))}}}'::bigint[]) AS key"


class PostgreSQL(Dialect):
    can_hold_jobs = has_job_statements = sends_hints = can_be_cut_off = True
    own_connection_options = {
        "connect_timeout": 5,
        "keepalives_idle": 15,
        "keepalives_interval": 5,
        "keepalives_count": 3,
    }
    for_key_share = " FOR KEY SHARE"
    session_class = postgresql_sessions.PostgreSQLSession

    def now(self, connection: Connection, ahead: timedelta) -> datetime:
        with connection.cursor() as cursor:
            moment: datetime = cursor.execute(f"SELECT {now_sql(ahead)}").fetchone()[0]
        return moment.astimezone(UTC)

    def begin(self, connection: Connection, *, is_own: bool) -> None:
        if is_own:
            with connection.cursor() as cursor:
                cursor.execute(_OWN_TRANSACTION)

    def is_contention(self, error: Exception) -> bool:
        return postgresql_fence.is_conflict(error)

    def may_pass(self, error: Exception) -> bool:
        # An error without a state comes from the client, which has lost its connection or cannot make one.
        state = getattr(error.__cause__, "sqlstate", None)
        return not state or state.startswith(_PASSING_STATES)

    def lock_names(self, connection: Connection, names: Iterable[str]) -> None:
        if keys := _keys(names):
            with connection.cursor() as cursor:
                cursor.execute(f"SELECT pg_advisory_xact_lock(key) {_each(keys)}")

    def lock_names_within(self, connection: Connection, names: Iterable[str], seconds: float) -> set[str]:
        if not (keys := _keys(names)):
            return set()
        with connection.cursor() as cursor:
            try:
                cursor.execute(
                    f"SAVEPOINT locking; SET LOCAL lock_timeout = {seconds * 1000:.0f}; "
                    f"SELECT pg_advisory_xact_lock(key) {_each(keys)}; RELEASE locking; {_USUAL_LOCK_TIMEOUT}"
                )
                return set()
            except OperationalError as error:
                if not isinstance(error.__cause__, LockNotAvailable):
                    raise
            cursor.execute("ROLLBACK TO locking; RELEASE locking")
            cursor.execute(f"SELECT key {_each(keys)} WHERE NOT pg_try_advisory_xact_lock(key)")
            return {keys[key] for (key,) in cursor.fetchall()}

    def notify(self, connection: Connection, text: str) -> None:
        with connection.cursor() as cursor:
            cursor.execute(_notification(connection.alias, text))

    def listen(self, connection: Connection) -> Hearing:
        return _Notifications(connection)

    @contextmanager
    def time_limit(self, connection: Connection, seconds: float) -> Iterator[None]:
        """Rolled back, so that the limit does not outlive the reads in a caller's transaction."""
        try:
            with transaction.atomic(using=connection.alias):
                with connection.cursor() as cursor:
                    cursor.execute(f"SET LOCAL statement_timeout = {seconds * 1000:.0f}")
                yield
                transaction.set_rollback(True, using=connection.alias)
        except OperationalError as error:
            if isinstance(error.__cause__, QueryCanceled):
                raise TimeLimitReached from None
            raise

    def oldest_transaction(self, connection: Connection, older_than: timedelta) -> tuple[int, timedelta] | None:
        with connection.cursor() as cursor:
            cursor.execute(_OLDEST_TRANSACTION, [older_than.total_seconds()])
            found: tuple[int, timedelta] | None = cursor.fetchone()
        return found

    def close_pool(self, connection: Connection) -> None:
        connection.close_pool()  # type: ignore[attr-defined]

    def end_statements(self, connection: Connection, label: str, backends: Sequence[Backend]) -> None:
        postgresql_sessions.end_statements(connection, label, backends)

    def cancel(self, connection: Connection) -> None:
        if raw := connection.connection:
            postgresql_sessions.start_cancelling(raw)

    def cut(self, connection: Connection) -> None:
        if raw := connection.connection:
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(raw.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def is_gone(self, connection: Connection) -> bool:
        raw = connection.connection
        if raw.closed:
            return True
        # An idle connection has something to read only when the server is saying goodbye.
        poller = select.poll()
        poller.register(raw.pgconn.socket, select.POLLIN)
        return bool(poller.poll(0))

    def is_in_transaction(self, connection: Connection) -> bool:
        raw = connection.connection
        return not raw.closed and raw.pgconn.transaction_status != TransactionStatus.IDLE

    def is_in_failed_transaction(self, connection: Connection) -> bool:
        return bool(connection.connection.pgconn.transaction_status == TransactionStatus.INERROR)


@lru_cache(maxsize=1000)
def _notification(db: str, text: str) -> str:
    return quoted(db, f"NOTIFY {_CHANNEL}, %s", [text])


class _Notifications(Hearing):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Behind a pooler, LISTEN would stay on a server connection and pile its notifications up in other clients.
        self.is_listening = is_direct(connection)
        if self.is_listening:
            with connection.cursor() as cursor:
                cursor.execute(f"LISTEN {_CHANNEL}")

    def hear(self, seconds: float) -> Iterable[str]:
        with self._connection.wrap_database_errors:
            return [one.payload for one in self._connection.connection.notifies(timeout=seconds, stop_after=1)]
