"""Waiting for a result, which would never come to a transaction that has yet to commit the task."""

import time
from collections.abc import Callable, Iterator

from celery import exceptions
from django.db import connections, transaction

from jobmaster.integrations.celery.blocking import off_the_loop
from jobmaster.models.django_internals import waits_for_commit

_FIRST_PAUSE = 0.005


def _sent_a_task() -> None:
    """Among a transaction's callbacks it marks the transaction, and a rollback takes it away."""


def note_uncommitted() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block and not waits_for_commit(connection.alias, _sent_a_task):
            connection.on_commit(_sent_a_task)


def _refuse_waiting_on_oneself() -> None:
    if any(waits_for_commit(one.alias, _sent_a_task) for one in connections.all(initialized_only=True)):
        raise transaction.TransactionManagementError(
            "This transaction has sent a task, which cannot start until it commits, so waiting for a result could "
            "hang. Wait after the atomic() block or, in a test, call jobmaster.testing.drain() first."
        )


def pauses(timeout: float | None, interval: float | None, on_interval: Callable[[], object] | None) -> Iterator[None]:
    """Yields whenever it is time to look."""
    deadline, pause = None if timeout is None else time.monotonic() + timeout, _FIRST_PAUSE
    yield
    off_the_loop(_refuse_waiting_on_oneself)
    while True:
        if on_interval:
            on_interval()
        if (left := pause if deadline is None else deadline - time.monotonic()) <= 0:
            raise exceptions.TimeoutError("The operation timed out.")
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, interval or 0.5)
        yield
