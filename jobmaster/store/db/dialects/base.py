"""What jobmaster asks of a database session. These answers do for a project's other databases, which hold no jobs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, ClassVar

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils import timezone

from jobmaster.store.db.dialects.sessions import Backend, Session

Connection = BaseDatabaseWrapper


class TimeLimitReached(Exception):
    pass


class Hearing:
    """One connection's ear for hints."""

    # False if nothing will be heard, and polling has to do.
    is_listening = False

    def hear(self, seconds: float) -> Iterable[str | None]:
        """Wait that long at most. Gives the text of each hint, or None for a sign that anything may have changed."""
        raise NotImplementedError


class Dialect:
    can_hold_jobs: ClassVar[bool] = False
    # Whether the statements of `postgresql_jobs` can be used.
    has_job_statements: ClassVar[bool] = False
    sends_hints: ClassVar[bool] = False
    # Whether one process can lose the database while others go on, and take over its jobs.
    can_be_cut_off: ClassVar[bool] = False
    # OPTIONS for the connections of jobmaster's own threads.
    own_connection_options: ClassVar[dict[str, Any]] = {}
    # Ends a SELECT whose rows others may change, but not delete or lock FOR UPDATE, until the transaction ends.
    for_key_share: ClassVar[str] = ""
    session_class: ClassVar[type[Session]] = Session

    def now(self, connection: Connection, ahead: timedelta) -> datetime:
        return timezone.now() + ahead

    def begin(self, connection: Connection, *, is_own: bool) -> None:
        """At the start of each of the store's transactions. One that is not its own is a savepoint in the caller's."""

    def is_contention(self, error: Exception) -> bool:
        """Whether a transaction has failed only because of another, so that a new one may do."""
        return False

    def may_pass(self, error: Exception) -> bool:
        """Whether it is contention, a long wait for a lock or a lost connection, and no fault of the statement's."""
        return self.is_contention(error)

    def lock_names(self, connection: Connection, names: Iterable[str]) -> None:
        pass

    def lock_names_within(self, connection: Connection, names: Iterable[str], seconds: float) -> set[str]:
        """In a transaction of our own. After waiting so long for one, it takes the free ones and returns the rest."""
        return set()

    def notify(self, connection: Connection, text: str) -> None:
        pass

    def listen(self, connection: Connection) -> Hearing:
        raise NotImplementedError

    @contextmanager
    def time_limit(self, connection: Connection, seconds: float) -> Iterator[None]:
        """For reads only. Raises `TimeLimitReached`."""
        yield

    def oldest_transaction(self, connection: Connection, older_than: timedelta) -> tuple[int, timedelta] | None:
        """The process id and age of another session's transaction that holds back vacuum."""
        return None

    def on_connect(self, connection: Connection) -> None:
        """For each new connection to a database that holds jobs."""

    def prepare_for_workers(self, connection: Connection) -> None:
        pass

    def close_pool(self, connection: Connection) -> None:
        pass

    def end_statements(self, connection: Connection, label: str, backends: Sequence[Backend]) -> None:
        """End what a dead process has left running, and wait until it has ended. `connection` need not be open."""

    # The rest are asked only of an open connection.

    def cancel(self, connection: Connection) -> None:
        """From another thread: ask the server to give up the statement. It does not wait."""

    def cut(self, connection: Connection) -> None:
        """From another thread: make the statement that waits on it fail."""

    def is_gone(self, connection: Connection) -> bool:
        """Asked between statements, and without one."""
        return False

    def is_in_transaction(self, connection: Connection) -> bool:
        """Also in one that Django does not know of."""
        return False

    def is_in_failed_transaction(self, connection: Connection) -> bool:
        return False
