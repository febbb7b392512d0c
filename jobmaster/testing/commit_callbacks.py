"""Running the `on_commit` callbacks that wait for a commit which a `TestCase` never makes. Each runs once at most."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.test import TestCase

from jobmaster.testing.transactions import is_a_tests_block

logger = logging.getLogger("jobmaster")
# Added to a callback's savepoint ids, where it means nothing to Django.
_CAPTURED = "captured by the test"


def run_commit_callbacks() -> None:
    while pending := [entry for connection in connections.all(initialized_only=True) for entry in _take(connection)]:
        for callback, robust in pending:
            try:
                callback()
            except Exception:
                if not robust:
                    raise
                logger.exception("Error calling %r in on_commit().", callback)


def _take(connection: BaseDatabaseWrapper) -> list[tuple[Callable[[], object], bool]]:
    """Entries are replaced and not removed, because an open `captureOnCommitCallbacks` counts on their places."""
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
    """Stands in for a callback that `drain()` has run."""


def _leave_captured_callbacks_to_the_test() -> None:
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


_leave_captured_callbacks_to_the_test()
