"""Knowing when a test has ended, so that the next one starts on the real clock."""

import functools
from collections.abc import Callable

from django.db import connections
from django.test import TransactionTestCase

from jobmaster.testing.transactions import is_a_tests_block

_flushes = 0


def while_this_test_lasts() -> Callable[[], bool]:
    """A `TestCase` ends with its transaction, and a `TransactionTestCase` with a flush."""
    flushes = _flushes
    own = [(one, block) for one in connections.all() for block in one.atomic_blocks if is_a_tests_block(block)]
    return lambda: _flushes == flushes and all(block in connection.atomic_blocks for connection, block in own)


def _count_flushes() -> None:
    """Not by `post_migrate`, which a test with `available_apps` or `serialized_rollback` does not send."""
    flush = vars(TransactionTestCase)["_fixture_teardown"]

    @functools.wraps(flush)
    def count_and_flush(test: TransactionTestCase) -> None:
        global _flushes
        _flushes += 1
        flush(test)

    TransactionTestCase._fixture_teardown = count_and_flush  # type: ignore[attr-defined]


_count_flushes()
