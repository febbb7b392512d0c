"""Keeping a test's connections and transaction safe from the jobs that run on them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from jobmaster.store.db import dialects
from jobmaster.testing.django_internals import atomic_like_a_tests, open_blocks


def is_open_to_the_test(alias: str) -> bool:
    try:
        connections[alias].cursor().close()
    except AssertionError:
        # How Django refuses a database that the test has not asked for.
        return False
    return True


@contextmanager
def lent_to_a_job() -> Iterator[Callable[[], None]]:
    """What a job writes stays, even if it fails, unless it breaks the transaction. It cannot close a connection.

    Yields a check for when the job has returned: one whose writes are about to be undone has not succeeded.
    """
    with ExitStack() as stack:
        for connection in connections.all():
            if connection.in_atomic_block:
                stack.enter_context(mock.patch.object(connection, "close", lambda: None))
                stack.enter_context(atomic_like_a_tests(connection.alias))
        depths = {connection: len(open_blocks(connection)) for connection in connections.all()}
        try:
            yield lambda: _require_intact(depths)
        finally:
            for connection, depth in depths.items():
                for left_open in open_blocks(connection)[depth:][::-1]:
                    transaction.set_rollback(True, using=connection.alias)
                    left_open.__exit__(None, None, None)
                if _is_broken(connection):
                    transaction.set_rollback(True, using=connection.alias)


def _require_intact(depths: dict[BaseDatabaseWrapper, int]) -> None:
    for connection, depth in depths.items():
        if len(open_blocks(connection)) > depth:
            raise TransactionManagementError(f"The job left a transaction open on {connection.alias!r}.")
        if _is_broken(connection):
            raise TransactionManagementError(
                f"The job caught a database error on {connection.alias!r}, which breaks the test's transaction. "
                "Put the statement in transaction.atomic(), or use a TransactionTestCase."
            )


def _is_broken(connection: BaseDatabaseWrapper) -> bool:
    return connection.in_atomic_block and (
        transaction.get_rollback(connection.alias)
        or dialects.of_connection(connection).is_in_failed_transaction(connection)
    )
