"""Database connections for jobmaster's own threads: outside any pool, and never able to hang for ever."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from django.db import DatabaseError, InterfaceError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from jobmaster.conf import get_settings
from jobmaster.process.database_errors import cause_of
from jobmaster.store.db import dialects
from jobmaster.telemetry import observers
from jobmaster.telemetry.failures import tell_trouble

DATABASE_ERRORS = (DatabaseError, InterfaceError)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_COMPLAIN_EVERY = 30.0
_WATCH_INTERVAL = 0.25
# A pooler passes on a request to cancel only while its client is connected.
_TIME_TO_CANCEL = 0.5
# After this long without work, the server may have closed a connection for being idle.
_IDLE = 0.5


def without_pool(alias: str, **more_options: Any) -> BaseDatabaseWrapper:
    """Give the calling thread a connection of its own in place of Django's."""
    connection = connections[alias].copy()
    options = connection.settings_dict["OPTIONS"]
    options.pop("pool", None)
    connection.settings_dict["OPTIONS"] = more_options | options
    connections[alias] = connection
    return connection


def close_everything() -> None:
    """Before a fork. `close_all()` alone would leave Django's pool open, for the children to share."""
    connections.close_all()
    for connection in connections.all(initialized_only=True):
        dialects.of_connection(connection).close_pool(connection)


class ThreadConnections:
    """Make one at the start of a thread, and do all database work under `guard()`.

    A peer that falls silent but keeps the socket open defeats TCP's own timeouts, so a watchdog cuts the connection
    of a statement that has had no answer for `patience` seconds. It cancels the statement first: one that waits for a
    lock would go on waiting, and hold on to one of the server's connections.
    """

    def __init__(self, purpose: str, patience: float | None = None) -> None:
        observers.untrace()
        self._purpose = purpose
        self._patience = patience or max(5, get_settings().worker.claim_lease.total_seconds() / 4)
        self._deadline: float | None = None
        self._cancelled_deadline = self._cut_at = 0.0
        self._used_at = time.monotonic()
        self._closing = threading.Lock()
        self._pause = 0.0
        self._connections = []
        for alias in connections:
            self._connections.append(without_pool(alias, **dialects.of(alias).own_connection_options))
            connections[alias].execute_wrappers.append(self._restart_clock)
        _watchdog.watch(self)

    def _restart_clock(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        self._deadline = time.monotonic() + self._patience
        return execute(*arguments)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """After an error the connections are closed, and the next statement makes a new one."""
        if time.monotonic() - self._used_at > _IDLE:
            self._close_what_is_gone()
        self._deadline = time.monotonic() + self._patience
        try:
            yield
            self._pause = 0
        except Exception as error:
            self.close()
            self._pause = min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            _complain(self._purpose, error)
            raise
        finally:
            self._deadline, self._used_at = None, time.monotonic()
            for connection in self._connections:
                connection.queries_log.clear()

    def _close_what_is_gone(self) -> None:
        with self._closing:
            for connection in self._connections:
                if connection.connection is not None and dialects.of_connection(connection).is_gone(connection):
                    with suppress(*DATABASE_ERRORS):
                        connection.close()

    @property
    def pause(self) -> float:
        """How long to wait before trying again. It grows with each failure in a row."""
        return self._pause

    def close(self) -> None:
        with self._closing:
            for connection in self._connections:
                with suppress(*DATABASE_ERRORS):
                    connection.close()

    def cut_if_overdue(self) -> None:
        with self._closing:
            deadline, now = self._deadline, time.monotonic()
            if deadline is None or now < deadline:
                return
            if deadline != self._cancelled_deadline:
                self._cancelled_deadline, self._cut_at = deadline, now + _TIME_TO_CANCEL
                for connection in self._connections:
                    dialects.of_connection(connection).cancel(connection)
            elif now >= self._cut_at:
                for connection in self._connections:
                    dialects.of_connection(connection).cut(connection)


class _Watchdog:
    def __init__(self) -> None:
        self._watched: WeakSet[ThreadConnections] = WeakSet()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def watch(self, own: ThreadConnections) -> None:
        with self._lock:
            self._watched.add(own)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="jobmaster watchdog", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            time.sleep(_WATCH_INTERVAL)
            with self._lock:
                watched = list(self._watched)
            for own in watched:
                own.cut_if_overdue()


_watchdog = _Watchdog()
_complained_at: dict[str, float] = {}


def _complain(purpose: str, error: Exception) -> None:
    """An outage hits every thread again and again, and is worth one line now and then."""
    is_outage = isinstance(error, DATABASE_ERRORS) or isinstance(error.__cause__, DATABASE_ERRORS)
    subject = "database" if is_outage else purpose
    if time.monotonic() - _complained_at.get(subject, -_COMPLAIN_EVERY) >= _COMPLAIN_EVERY:
        _complained_at[subject] = time.monotonic()
        tell_trouble(purpose, cause_of(error), None if is_outage else error)
