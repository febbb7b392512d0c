"""A runner's database connections. They are kept between jobs, but no job inherits another's trouble."""

import select
import sqlite3
from contextlib import suppress

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from jobmaster.process.connections import without_pool

# A connection that a firewall has forgotten gives no sign, so one that has been idle this long is not trusted.
_TRUSTED_IDLE = 30.0
_IDLE_STATUS = 0


class JobConnections:
    def __init__(self) -> None:
        # A runner needs one connection at a time, so a pool of its own would only hold spare ones.
        self._connections = [without_pool(alias) for alias in connections]
        self._used_at = 0.0

    def before_job(self, now: float) -> None:
        for index, connection in enumerate(self._connections):
            if connection.connection is not None and (now - self._used_at > _TRUSTED_IDLE or _is_gone(connection)):
                self._replace(index)
        self._used_at = now

    def require_no_transaction(self) -> None:
        """Its writes are about to be rolled back, so the job has not succeeded."""
        for connection in self._connections:
            if connection.connection is not None and _in_transaction(connection):
                raise TransactionManagementError(f"The job left a transaction open on {connection.alias!r}.")

    def after_job(self) -> None:
        for index, connection in enumerate(self._connections):
            if connection.in_atomic_block or connection.connection is not None:
                connection.queries_log.clear()
                is_changed = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
                if (
                    connection.errors_occurred
                    or connection.in_atomic_block
                    or is_changed
                    or _in_transaction(connection)
                ):
                    self._replace(index)

    def _replace(self, index: int) -> None:
        old = self._connections[index]
        with suppress(Exception):
            old.close()
        self._connections[index] = without_pool(old.alias)
        self._connections[index].execute_wrappers = old.execute_wrappers


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    if connection.in_atomic_block:
        return True
    if connection.vendor == "postgresql":
        return not connection.connection.closed and connection.connection.pgconn.transaction_status != _IDLE_STATUS
    return connection.vendor == "sqlite" and not _is_gone(connection) and connection.connection.in_transaction


def _is_gone(connection: BaseDatabaseWrapper) -> bool:
    raw = connection.connection
    if connection.vendor == "postgresql":
        if raw.closed:
            return True
        # An idle connection has something to read only when the server is saying goodbye.
        poller = select.poll()
        poller.register(raw.pgconn.socket, select.POLLIN)
        return bool(poller.poll(0))
    if connection.vendor == "sqlite":
        try:
            raw.cursor()
        except sqlite3.ProgrammingError:
            return True
    return False
