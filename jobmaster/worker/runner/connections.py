"""A runner's database connections. They are kept between jobs, but no job inherits another's trouble."""

from contextlib import suppress

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from jobmaster.process.connections import without_pool
from jobmaster.store.db import dialects

# A connection that a firewall has forgotten gives no sign, so one that has been idle this long is not trusted.
_TRUSTED_IDLE = 30.0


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
    return connection.in_atomic_block or dialects.of_connection(connection).is_in_transaction(connection)


def _is_gone(connection: BaseDatabaseWrapper) -> bool:
    return dialects.of_connection(connection).is_gone(connection)
