"""Making the transaction that wraps a `TestCase` behave as if it were not there."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.signals import post_migrate
from django.dispatch import receiver

_flushes = 0


def _in_transaction() -> list[BaseDatabaseWrapper]:
    return [connection for connection in connections.all(initialized_only=True) if connection.in_atomic_block]


def is_open_to_the_test(alias: str) -> bool:
    try:
        connections[alias].cursor().close()
    except AssertionError:
        # How Django refuses a database that the test has not asked for.
        return False
    return True


def run_commit_callbacks() -> None:
    """Run what waits for a commit that will never come, each once. Those of `setUpTestData` are left alone."""
    for connection in _in_transaction():
        blocks = connection.atomic_blocks
        # The class's block is the outermost, and has no savepoint. The test's own has the first.
        is_nested = len(blocks) > 1 and getattr(blocks[1], "_from_testcase", False)
        while ours := [entry for entry in connection.run_on_commit if entry[0] or not is_nested]:
            connection.run_on_commit[:] = [entry for entry in connection.run_on_commit if not entry[0] and is_nested]
            for _, callback, robust in ours:
                with suppress(Exception) if robust else ExitStack():
                    callback()


@contextmanager
def as_if_in_autocommit() -> Iterator[None]:
    """What a job writes stays, even if it fails. Only a failed statement, which breaks the transaction, is undone."""
    with ExitStack() as stack:
        for connection in _in_transaction():
            savepoint = transaction.atomic(using=connection.alias)
            # As Django marks its own, so that a job may use atomic(durable=True).
            savepoint._from_testcase = True  # type: ignore[attr-defined]
            stack.enter_context(savepoint)
            stack.callback(_roll_back_if_broken, connection)
        yield


def _roll_back_if_broken(connection: BaseDatabaseWrapper) -> None:
    if connection.vendor == "postgresql" and connection.connection.info.transaction_status.name == "INERROR":
        connection.needs_rollback = True


def while_this_test_lasts() -> Callable[[], bool]:
    """A `TestCase` ends with its transaction, and a `TransactionTestCase` with a flush."""
    flushes = _flushes
    own = [
        (c, block) for c in _in_transaction() for block in c.atomic_blocks if getattr(block, "_from_testcase", False)
    ]
    return lambda: _flushes == flushes and all(block in connection.atomic_blocks for connection, block in own)


@receiver(post_migrate)
def _count_flush(**kwargs: Any) -> None:
    global _flushes
    _flushes += 1
