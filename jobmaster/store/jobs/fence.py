"""A runner's own writes. Each commits only while its claim is the job's, and holds the row's lock until it has.

So a takeover comes wholly before such a write, which then fails, or wholly after it, and then sees it.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from django.db import DatabaseError, InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.db.transaction import TransactionManagementError

from jobmaster.exceptions import ClaimLost
from jobmaster.models import Job
from jobmaster.models.django_internals import take_commit_callbacks, transaction_depth
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects import postgresql_fence
from jobmaster.store.db.transactions import atomic, table
from jobmaster.values.attempts import Hold

logger = logging.getLogger("jobmaster")

Value = TypeVar("Value")
_PAUSE_IN_DOUBT = 0.1


def fence(hold: Hold) -> bool:
    """In a transaction that is about to commit: wait for the job's row and lock it, or raise `ClaimLost`.

    Returns whether somebody has asked for the job to be cancelled.
    """
    db = hold.database
    if dialects.of(db).has_job_statements:
        is_cancelled = postgresql_fence.lock(hold)
    else:
        dialects.of(db).begin(connections[db], is_own=False)
        is_cancelled = own_row(hold).values_list("cancel_requested", flat=True).first()
    if is_cancelled is None:
        raise ClaimLost
    return is_cancelled


def own_row(hold: Hold) -> QuerySet[Job]:
    return table(Job, hold.database).filter(pk=hold.job_id, claim=hold.token)


def commit_once(
    hold: Hold,
    work: Callable[[], Value],
    record: Callable[[Value], object],
    is_recorded: Callable[[], bool],
    on_committed: Callable[[Value], object] | None = None,
) -> Value:
    """Run a project's `work` and then `record`, which must begin with the fence, in one transaction.

    If the commit gets no answer, `is_recorded` is asked, once that transaction is surely over. An error in an
    `on_commit` callback is only logged. Inside a test's transaction this is a savepoint, and callbacks are left to it.
    """
    connection, interruption = connections[db := hold.database], None
    is_outermost, is_committing = not connection.in_atomic_block, False
    callbacks: list[Callable[[], object]] = []
    try:
        with _begin(connection, hold):
            depth = transaction_depth(connection)
            value = work()
            if transaction_depth(connection) > depth:
                raise TransactionManagementError(f"The job left a transaction open on {db!r}.")
            require_unbroken(connection)
            # From here on, since `record` may send the COMMIT itself.
            is_committing = is_outermost
            callbacks = take_commit_callbacks(connection) if is_outermost else []
            record(value)
    except BaseException as error:
        if not is_committing or isinstance(error, ClaimLost) or not _has_committed(hold, is_recorded):
            raise
        interruption = None if isinstance(error, Exception) else error
    if on_committed:
        on_committed(value)
    _call_each(callbacks)
    if interruption:
        raise interruption
    return value


def is_strict(connection: BaseDatabaseWrapper) -> bool:
    """Whether the next transaction will keep its snapshot, and with it the supervisor's news from the job's row."""
    is_postgresql = dialects.of_connection(connection).has_job_statements
    return is_postgresql and not connection.in_atomic_block and postgresql_fence.keeps_its_snapshot(connection)


def _begin(connection: BaseDatabaseWrapper, hold: Hold) -> ExitStack:
    """Nothing has been done yet, so it tries for as long as it is only kept waiting."""
    dialect, needs_quiet = dialects.of_connection(connection), is_strict(connection)
    while True:
        try:
            with ExitStack() as stack:
                stack.enter_context(transaction.atomic(using=hold.database))
                dialect.begin(connection, is_own=False)
                if needs_quiet and not postgresql_fence.keep_news_away(hold):
                    raise ClaimLost
                return stack.pop_all()
        except OperationalError as error:
            if not dialect.is_contention(error):
                raise


def require_unbroken(connection: BaseDatabaseWrapper) -> None:
    db, dialect = connection.alias, dialects.of_connection(connection)
    if connection.needs_rollback or dialect.is_in_failed_transaction(connection):
        raise TransactionManagementError(
            f"Its transaction on {db!r} was marked for rollback, so nothing that it wrote there is kept. "
            "To go on after a database error, put the statement in transaction.atomic()."
        )
    if not dialect.is_in_transaction(connection):
        raise TransactionManagementError(f"It ended its own transaction on {db!r}, which is jobmaster's to commit.")


def _has_committed(hold: Hold, is_recorded: Callable[[], bool]) -> bool:
    """It asks until the database answers, or the job is stopped."""
    db = hold.database
    while True:
        with suppress(DatabaseError, InterfaceError):
            connections[db].close()
        with suppress(OperationalError, InterfaceError), atomic(db):
            # The old transaction has this lock for as long as it may yet commit.
            with suppress(ClaimLost):
                fence(hold)
            return is_recorded()
        time.sleep(_PAUSE_IN_DOUBT)


def _call_each(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception:
            logger.exception("Error calling %r in on_commit(). The transaction has committed.", callback)
