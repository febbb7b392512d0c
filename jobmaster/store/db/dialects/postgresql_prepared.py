"""Preparing a small statement that comes many times a second, since planning it costs more than running it.

It is only ever a short cut. The caller sends the statement in the usual way whenever this gives None, so the
statement must be safe to repeat, and errors are raised there.
"""

import select
import time
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus

from jobmaster.store.db.dialects.base import Connection
from jobmaster.store.db.dialects.postgresql import is_direct
from jobmaster.store.db.dialects.postgresql_plans import Uses

_NAME = b"jobmaster"


@dataclass
class _Session:
    prepared: str = ""
    # Behind a pooler, the next statement may go to a server that has not prepared it.
    can_prepare: bool = True
    uses: Uses = field(default_factory=Uses)

    def has_plan_for(self, sql: str) -> bool:
        return self.prepared == sql and self.uses.are_worth_a_plan


_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def _prepare(connection: Connection, session: _Session, sql: str) -> None:
    pgconn = connection.connection.pgconn
    if session.prepared:
        pgconn.exec_(b"DEALLOCATE " + _NAME)
    else:
        session.can_prepare = is_direct(connection)
    is_prepared = session.can_prepare and pgconn.prepare(_NAME, sql.encode()).status == ExecStatus.COMMAND_OK
    session.prepared = sql if is_prepared else ""


def first_column(connection: Connection, sql: str, values: list[str]) -> list[str] | None:
    """`sql` has $1, $2 and so on. Its values and what it returns are ASCII."""
    raw = connection.connection
    if raw is None or not connection.autocommit or raw.pgconn.transaction_status != TransactionStatus.IDLE:
        return None
    session = _sessions.get(raw) or _sessions.setdefault(raw, _Session())
    with connection.wrap_database_errors:
        if session.uses.add() and session.can_prepare:
            _prepare(connection, session, sql)
        if not session.has_plan_for(sql):
            return None
        result = raw.pgconn.exec_prepared(_NAME, [value.encode() for value in values])
    if result.status != ExecStatus.TUPLES_OK:
        session.uses = Uses()
        return None
    return _first_column(result)


def _first_column(result: Any) -> list[str]:
    return [result.get_value(row, 0).decode() for row in range(result.ntuples)]


class Loan:
    """A connection's prepared statement, for another thread to send while the connection's own thread is idle.

    Once it is sent, nobody may use the connection until `wait` has returned True.
    """

    def __init__(self, connection: Connection) -> None:
        self._raw = connection.connection
        # As `first_column` would give it.
        self.answer: list[str] | None = None

    def send(self, sql: str, values: list[str]) -> bool:
        """False if it is not prepared, or no longer."""
        session, pgconn = _sessions.get(self._raw), self._raw.pgconn
        if not (session and session.has_plan_for(sql) and session.uses.are_recent):
            return False
        self.answer = None
        try:
            pgconn.send_query_prepared(_NAME, [value.encode() for value in values])
        except psycopg.Error:
            return False
        return True

    def wait(self, seconds: float | None) -> bool:
        """Whether it is over: answered, refused or cut off. Without `seconds` it waits until it is."""
        pgconn, poller, began = self._raw.pgconn, select.poll(), time.monotonic()
        try:
            while True:
                while not pgconn.is_busy():
                    if not (result := pgconn.get_result()):
                        # Rows count for nothing if the connection was lost before the commit.
                        self.answer = self.answer if pgconn.transaction_status == TransactionStatus.IDLE else None
                        return True
                    # An error in the commit comes after the rows.
                    self.answer = _first_column(result) if result.status == ExecStatus.TUPLES_OK else None
                poller.register(pgconn.socket, select.POLLIN | select.POLLOUT * pgconn.flush())
                if not poller.poll(None if seconds is None else 1000 * max(0, began + seconds - time.monotonic())):
                    return False
                pgconn.consume_input()
        except psycopg.Error:
            self.answer = None
            return True
