"""Every private name of Django's that only the test helpers use. Each has a test that pins it."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import Atomic
from django.test import TestCase, TransactionTestCase

# Added to a callback's savepoint ids, where it means nothing to Django.
_CAPTURED = "captured by the test"


def open_blocks(connection: BaseDatabaseWrapper) -> list[Atomic]:
    """The outermost first."""
    return list(connection.atomic_blocks)


def is_a_tests_block(block: Atomic) -> bool:
    return getattr(block, "_from_testcase", False)


def atomic_like_a_tests(alias: str) -> Atomic:
    """Inside it, `atomic(durable=True)` is allowed."""
    block = transaction.atomic(using=alias)
    block._from_testcase = True  # type: ignore[attr-defined]
    return block


def watch_for_flush() -> Callable[[], bool]:
    """Returns a function that tells whether a `TransactionTestCase` has ended since. Django is left as it was by then.

    Not by `post_migrate`, which a test with `available_apps` or `serialized_rollback` does not send.
    """
    usual, has_run = vars(TransactionTestCase)["_fixture_teardown"], threading.Event()
    if earlier := getattr(usual, "has_run", None):
        return earlier.is_set  # type: ignore[no-any-return]

    def flush(test: TransactionTestCase) -> None:
        TransactionTestCase._fixture_teardown = usual  # type: ignore[attr-defined]
        has_run.set()
        usual(test)

    flush.has_run = has_run  # type: ignore[attr-defined]
    TransactionTestCase._fixture_teardown = flush  # type: ignore[attr-defined]
    return has_run.is_set


def take_commit_callbacks(connection: BaseDatabaseWrapper) -> list[tuple[Callable[[], object], bool]]:
    """The test's pending callbacks, each with whether it is robust.

    Entries are replaced and not removed, because an open `captureOnCommitCallbacks` counts on their places.
    """
    blocks, entries = connection.atomic_blocks, connection.run_on_commit
    # Under a class's block, the test's own has the first savepoint. What lacks it is from setUpTestData.
    own = {connection.savepoint_ids[0]} if len(blocks) > 1 and is_a_tests_block(blocks[1]) else set()
    taken = []
    for index in reversed(range(len(entries))):
        savepoints, callback, robust = entries[index]
        if callback is _already_run or not own <= savepoints:
            break
        if _CAPTURED not in savepoints:
            entries[index] = (savepoints, _already_run, robust)
            taken.append((callback, robust))
    return taken[::-1]


def _already_run() -> None:
    """Stands in for a callback that has been taken."""


def leave_captured_callbacks_to_the_test() -> None:
    """Django keeps them on the connection with no sign that they were run, so its context manager is wrapped."""
    capture = vars(TestCase)["captureOnCommitCallbacks"].__func__

    @functools.wraps(capture)
    @contextmanager
    def capture_and_mark(cls: type[TestCase], *, using: str = DEFAULT_DB_ALIAS, **options: Any) -> Iterator[Any]:
        first = len(connections[using].run_on_commit)
        try:
            with capture(cls, using=using, **options) as callbacks:
                yield callbacks
        finally:
            for savepoints, _, _ in connections[using].run_on_commit[first:]:
                savepoints.add(_CAPTURED)

    TestCase.captureOnCommitCallbacks = classmethod(capture_and_mark)  # type: ignore[assignment, arg-type]
