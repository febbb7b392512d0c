"""A runner's database connections. They are kept between jobs, but no job inherits another's session or trouble."""

from contextlib import suppress
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError
from django.utils.asyncio import async_unsafe

from jobmaster.process.connections import without_pool
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.sessions import Session
from jobmaster.worker.runner.sessions import Sessions, lives_on_changed

# A connection that a firewall has forgotten gives no sign, so one that has been idle this long is not trusted.
TRUSTED_IDLE = 30.0


def watch_connecting(sessions: Sessions) -> None:
    """Django has no hook before a connection is made, and its signal would miss what later receivers do."""

    def connect(connection: BaseDatabaseWrapper) -> None:
        (owner_of(connection) or sessions).connect(connection)

    BaseDatabaseWrapper.connect = async_unsafe(connect)  # type: ignore[method-assign, assignment]


def owner_of(connection: BaseDatabaseWrapper) -> "JobConnections | None":
    """None for that of a thread which a job has started."""
    return getattr(connection, "jobmaster_owner", None)


class JobConnections:
    """One for each alias, for one job at a time. They become those of the thread that makes this."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._own = {alias: self._new(alias) for alias in connections}
        # The execute wrappers that come with connecting, as from a receiver of `connection_created`.
        self._wrappers: dict[str, list[Any]] = {alias: [] for alias in connections}
        # With django-tenants.
        self._public_schemas = {
            alias: connection.schema_name  # type: ignore[attr-defined]
            for alias, connection in self._own.items()
            if hasattr(connection, "set_schema_to_public")
        }

    def _new(self, alias: str) -> BaseDatabaseWrapper:
        # A job needs one connection at a time, so a pool of Django's would only hold spare ones.
        connection = without_pool(alias)
        connection.jobmaster_owner = self  # type: ignore[attr-defined]
        return connection

    def connect(self, connection: BaseDatabaseWrapper) -> None:
        before = list(connection.execute_wrappers)
        self._sessions.connect(connection)
        if self._is_own(connection):
            kept = self._wrappers[connection.alias]
            kept[:] = [one for one in connection.execute_wrappers if one in kept or one not in before]

    def _is_own(self, connection: BaseDatabaseWrapper) -> bool:
        return self._own.get(connection.alias) is connection

    def before_job(self, now: float) -> None:
        for session, _, _ in self._sessions.opened:
            connection = session.connection
            is_kept = session.is_open and self._is_own(connection)
            if is_kept and (now - session.used_at > TRUSTED_IDLE or _is_gone(connection)):
                self._replace(connection)

    def require_no_transaction(self) -> None:
        """Its writes are about to be rolled back, so the job has not succeeded."""
        for session, _, _ in self._sessions.opened:
            connection = session.connection
            if session.is_open and self._is_own(connection) and _in_transaction(connection):
                raise TransactionManagementError(f"The job left a transaction open on {connection.alias!r}.")

    @property
    def need_reset(self) -> bool:
        """If so, `after_job` may wait for the database."""
        return any(one.session.is_changed for one in self._sessions.opened)

    def after_job(self) -> bool:
        """Returns whether all is clean. What a job has done to another thread's connection cannot be undone."""
        is_clean = True
        for session, _, _ in self._sessions.opened:
            if self._is_own(session.connection):
                self._tidy(session)
            elif not owner_of(session.connection):
                self._sessions.forget_ended()
                is_clean &= not lives_on_changed(session) and not (
                    session.is_open and self._has_tenant(session.connection)
                )
        for alias, connection in self._own.items():
            if connection.in_atomic_block:
                self._replace(connection)
            elif connection.execute_wrappers != self._wrappers[alias]:
                connection.execute_wrappers[:] = self._wrappers[alias]
        for alias in self._public_schemas:
            if self._has_tenant(self._own[alias]):
                self._own[alias].set_schema_to_public()  # type: ignore[attr-defined]
        return is_clean

    def _has_tenant(self, connection: BaseDatabaseWrapper) -> bool:
        return getattr(connection, "schema_name", None) != self._public_schemas.get(connection.alias)

    def _tidy(self, session: Session) -> None:
        connection = session.connection
        connection.queries_log.clear()
        if not session.is_open:
            return
        is_changed = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
        if (
            connection.errors_occurred
            or is_changed
            or _in_transaction(connection)
            or (session.is_changed and not self._reset(session))
        ):
            self._replace(connection)

    def _reset(self, session: Session) -> bool:
        connection = session.connection
        connection.execute_wrappers.clear()
        with suppress(Exception):
            if session.reset():
                self._wrappers[connection.alias] = list(connection.execute_wrappers)
                if connection.alias in self._public_schemas:
                    # It may remember a search path that the reset has undone.
                    connection.set_schema_to_public()  # type: ignore[attr-defined]
                return True
        return False

    def cancel_statements(self, stop: BaseException) -> None:
        """From any thread."""
        for session, _, _ in self._sessions.opened:
            if session.is_open and self._is_own(session.connection):
                session.cancel(stop)

    def close_after_cancelling(self) -> None:
        """For a process that goes on. The statement is waited for, and no late cancellation can meet another's."""
        for connection in self._own.values():
            if connection.connection is not None:
                with suppress(Exception):
                    connection.is_usable()
        self.close()

    def close(self) -> None:
        for connection in self._own.values():
            if connection.connection is not None:
                self._replace(connection)
        self._sessions.forget_ended()

    def _replace(self, old: BaseDatabaseWrapper) -> None:
        with suppress(Exception):
            old.close()
        # Inside a transaction, Django keeps hold of the closed connection.
        old.connection = None
        self._own[old.alias], self._wrappers[old.alias] = self._new(old.alias), []


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    return connection.in_atomic_block or dialects.of_connection(connection).is_in_transaction(connection)


def _is_gone(connection: BaseDatabaseWrapper) -> bool:
    return dialects.of_connection(connection).is_gone(connection)
