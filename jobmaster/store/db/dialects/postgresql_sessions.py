"""Resetting a job's session on PostgreSQL, and ending statements, which the server would let outlive their client."""

import re
import select
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.sql import SQL, Composable

from jobmaster.store.db.dialects.postgresql_plans import Plans
from jobmaster.store.db.dialects.sessions import Backend, Session, may_change_session

_IDENTIFY = """
    SELECT pg_backend_pid(), (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint,
        (extract(epoch FROM statement_timestamp()) * 1e6)::bigint
"""
# For when no process of the worker is left to end the statement.
_NOTICE_A_DEAD_CLIENT = """
    SELECT set_config('client_connection_check_interval', '250ms', false)
    WHERE current_setting('client_connection_check_interval') = '0'
"""
# DISCARD ALL, less the plans, and the prepared statements, of which psycopg may keep a list.
_RESET = """
    SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all();
    DISCARD TEMP; DISCARD SEQUENCES
"""
# The label is in each statement, because a pooler would leave an `application_name` to a client that has none.
_END_STATEMENTS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = session_user AND (
        state = 'active' AND strpos(query, '/*' || %s || '*/') > 0
        OR EXISTS (
            SELECT FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) AS known (id, server_started_at, seen_at)
            WHERE id = pid AND server_started_at = (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint
                AND seen_at >= (extract(epoch FROM backend_start) * 1e6)::bigint
        )
    )
"""
# A stored function can do anything to its session.
_BARE_FUNCTION_CALL = re.compile(
    r'\s*select\s+(\*\s+from\s+[\w."]+\(|(?!statement_timestamp)[\w."]+\((?!.*\sfrom\s))', re.DOTALL | re.IGNORECASE
)
_COPYING = (ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)
_LONGEST_REMEMBERED = 4096


def _may_change(sql: object) -> bool:
    return may_change_session(sql) or bool(_BARE_FUNCTION_CALL.match(str(sql)))


# Jobs send the same few statements again and again.
_may_change_remembered = lru_cache(maxsize=256)(_may_change)


def start_cancelling(raw: psycopg.Connection[Any]) -> threading.Thread | None:
    """On a thread, because it takes a new connection, which may hang."""

    def cancel() -> None:
        with suppress(psycopg.Error):
            raw.cancel_safe(timeout=5)

    if raw.pgconn.transaction_status != TransactionStatus.ACTIVE:
        return None
    thread = threading.Thread(target=cancel, name="jobmaster cancelling", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def end_statements(connection: BaseDatabaseWrapper, label: str, backends: Sequence[Backend]) -> None:
    columns = [[backend[index] for backend in backends] for index in range(len(Backend._fields))]
    # Not Django's connect(), which may take a role that has no right to do this.
    with (
        connection.wrap_database_errors,
        closing(connection.get_new_connection(connection.get_connection_params())) as raw,
    ):
        raw.autocommit = True
        while raw.execute(_END_STATEMENTS, [label, *columns]).rowcount:
            time.sleep(0.005)


class PostgreSQLSession(Session):
    _raw: Any

    def _watch(self) -> None:
        raw = self._raw
        self._plans = Plans(raw)
        # django-tenants sets the path afresh for each cursor.
        self._renewed = "SET search_path = " if hasattr(self.connection, "set_schema_to_public") else None
        # In the driver's cursor, because callproc() and `connection.connection` go round Django's wrappers.
        raw.cursor_factory, raw.jobmaster_session = _watching(raw.cursor_factory), self
        if row := self._try(_IDENTIFY):
            # A pooler gives its clients a made-up process id. What is SET through one would reach its other clients.
            self.is_behind_pooler = row[0] != raw.info.backend_pid
            if not self.is_behind_pooler:
                self.backend = Backend(*row)
                self._try(_NOTICE_A_DEAD_CLIENT)

    def _try(self, sql: str) -> Any:
        """Not every server has these: one on Windows cannot check for a dead client."""
        raw, row = self._raw, None
        with suppress(psycopg.Error):
            row = psycopg.ClientCursor(raw).execute(sql).fetchone()
        if not raw.autocommit:
            with suppress(psycopg.Error):
                raw.commit()
        return row

    def sending(self, sql: object) -> Any:
        """Take note of a statement, a raw cursor's too, and return what to send for it."""
        self.used_at = time.monotonic()
        is_short = isinstance(sql, str) and len(sql) <= _LONGEST_REMEMBERED
        if not self.is_changed and (_may_change_remembered(sql) if is_short else _may_change(sql)):
            self.is_changed = not (self._renewed and str(sql).startswith(self._renewed) and ";" not in str(sql))
        return self._labelled(sql) if self.is_behind_pooler else sql

    def with_a_plan(self, sql: str, count: int) -> str:
        """Not if the job or psycopg may deallocate statements, nor behind a pooler."""
        can_prepare = self.backend and not self.is_changed and self._raw.prepare_threshold is None
        return self._plans.call_of(sql, count) if can_prepare else sql

    def cancel(self, stop: BaseException) -> None:
        raw = self._raw
        if not (cancelling := start_cancelling(raw)):
            return

        def wait(*args: Any, **kwargs: Any) -> Any:
            """The exception leaves the answer unread, so the job's next statement, in a `finally`, reads it first."""
            del raw.wait
            cancelling.join()
            _discard_answer(raw.pgconn)
            return raw.wait(*args, **kwargs)

        raw.wait = wait

    def reset(self) -> bool:
        connection = self.connection
        if not self.backend or not self._raw.autocommit:
            return False
        psycopg.ClientCursor(self._raw).execute(
            _RESET + ("; DEALLOCATE ALL" if self._raw.prepare_threshold is None else "")
        )
        self._plans = Plans(self._raw)
        self._try(_NOTICE_A_DEAD_CLIENT)
        connection.init_connection_state()
        connection_created.send(sender=type(connection), connection=connection)
        self.is_changed = False
        return True

    def _labelled(self, sql: Any) -> Any:
        """Near the start, since the server shows only that, but after a comment that must be first, such as a hint."""
        comment = f"/*{self.label}*/"
        if isinstance(sql, str):
            return sql.replace("*/", f"*/{comment}", 1) if sql.startswith("/*") else comment + sql
        if isinstance(sql, bytes):
            return comment.encode() + sql
        return SQL(comment) + sql if isinstance(sql, Composable) else sql


def _discard_answer(pgconn: psycopg.pq.abc.PGconn) -> None:
    while pgconn.transaction_status == TransactionStatus.ACTIVE:
        if pgconn.is_busy():
            poller = select.poll()
            poller.register(pgconn.socket, select.POLLIN | select.POLLOUT * pgconn.flush())
            poller.poll()
            pgconn.consume_input()
        elif (result := pgconn.get_result()) and result.status in _COPYING:
            return


@cache
def _watching(factory: Any) -> Any:
    class Cursor(factory):  # type: ignore[misc]
        __slots__ = ()
        is_watching = True

        def execute(self, query: object, *args: Any, **kwargs: Any) -> Any:
            return super().execute(self.connection.jobmaster_session.sending(query), *args, **kwargs)

        def executemany(self, query: object, *args: Any, **kwargs: Any) -> Any:
            return super().executemany(self.connection.jobmaster_session.sending(query), *args, **kwargs)

        def copy(self, statement: object, *args: Any, **kwargs: Any) -> Any:
            return super().copy(self.connection.jobmaster_session.sending(statement), *args, **kwargs)

        def stream(self, query: object, *args: Any, **kwargs: Any) -> Any:
            return super().stream(self.connection.jobmaster_session.sending(query), *args, **kwargs)

    # Django's pool hands out the same connection again.
    return factory if hasattr(factory, "is_watching") else Cursor
