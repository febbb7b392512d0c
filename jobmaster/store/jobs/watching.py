"""Waiting for a job to finish. It looks often at first, since a caller that waits expects a short job."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import connections

from jobmaster.exceptions import InvalidOption, InvalidTransition, UnknownJob
from jobmaster.models import Job, Signal
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.db.transactions import outside_transactions, table
from jobmaster.values.durations import Duration, format_duration, parse_duration

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5


def wait(job: Job, timeout: Duration) -> None:
    pauses = _pauses(job, timeout)
    while not _look(job):
        time.sleep(next(pauses))


async def wait_async(job: Job, timeout: Duration) -> None:
    pauses = _pauses(job, timeout)
    while not await sync_to_async(_look)(job):
        await asyncio.sleep(next(pauses))


def _pauses(job: Job, timeout: Duration) -> Iterator[float]:
    """Raises once the time is up."""
    try:
        seconds = parse_duration(timeout).total_seconds()
    except ValueError as error:
        raise InvalidOption(f"timeout: {error}") from None
    began = time.monotonic()

    def pause() -> float:
        if (waited := time.monotonic() - began) >= seconds:
            raise TimeoutError(f"Job {job.pk} is still {job.status} after {format_duration(seconds)}.")
        return min(max(waited / 5, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited)

    return iter(pause, None)


def _look(job: Job) -> bool:
    """Bring the instance up to date, and tell whether it has finished."""
    is_in_transaction = any(one.in_atomic_block for one in connections.all(initialized_only=True))
    current = _past_the_transaction(job) if is_in_transaction else lookup.get_job(job.pk)
    job.take_from(current, Job.attnames())
    job._state.db = current._state.db
    return job.is_finished


def _past_the_transaction(job: Job) -> Job:
    """As a worker sees it. The caller's snapshot may never change, and its own writes count for nobody else yet."""
    inside = _find(job)
    if inside and inside.is_finished:
        return inside
    own = [connections[db] for db in clusters.databases() if connections[db].in_atomic_block]
    # With no row locks, the open transaction keeps every worker from writing.
    if all(one.features.has_select_for_update for one in own):
        sent = _count_signals(inside)
        with outside_transactions():
            outside, has_sent_one = _find(job), sent and _count_signals(inside) < sent
        if outside and not has_sent_one and not (inside and _may_wait_for_the_caller(inside, outside)):
            return outside
    raise InvalidTransition(
        f"Job {job.pk} cannot be waited for inside this transaction, because it may not run until the commit. "
        "Wait after the atomic() block. In a test, use drain()."
    )


def _find(job: Job) -> Job | None:
    with suppress(UnknownJob):
        return lookup.get_job(job.pk)
    return None


def _count_signals(job: Job | None) -> int:
    return table(Signal, str(job._state.db)).filter(job_id=job.pk).count() if job else 0


def _may_wait_for_the_caller(inside: Job, outside: Job) -> bool:
    """It has been retried in the transaction, or may have absorbed a duplicate from it."""
    if outside.finished_at:
        return outside.run_after != inside.run_after >= outside.finished_at
    return bool(outside.unique_key) and not outside.started_at
