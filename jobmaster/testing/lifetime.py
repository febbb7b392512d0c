"""Knowing when a test has ended, so that the next one starts on the real clock."""

from collections.abc import Callable

from django.db import connections

from jobmaster.testing.django_internals import is_a_tests_block, open_blocks, watch_for_flush


def while_this_test_lasts() -> Callable[[], bool]:
    """A `TestCase` ends with its transaction, and a `TransactionTestCase` with a flush."""
    if own := [(one, block) for one in connections.all() for block in open_blocks(one) if is_a_tests_block(block)]:
        return lambda: all(block in open_blocks(connection) for connection, block in own)
    has_flushed = watch_for_flush()
    return lambda: not has_flushed()
