"""Counting jobs in the transaction that ends them, so that the counts are exact."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from jobmaster.models import Tally
from jobmaster.store.database import table

RETRIED = "retried"


class Entry(NamedTuple):
    cluster: str
    name: str
    outcome: str
    # Seconds that it ran, and that it waited after it was due. None for a job that ended without running.
    times: tuple[float, float] | None = None


def record(db: str, now: datetime, entries: Iterable[Entry]) -> None:
    alike: dict[tuple[str, str, str], list[tuple[float, float] | None]] = {}
    for entry in entries:
        alike.setdefault(entry[:3], []).append(entry.times)
    table(Tally, db).bulk_create(summarise(*key, now, times) for key, times in alike.items())


def summarise(cluster: str, name: str, outcome: str, now: datetime, times: list[tuple[float, float] | None]) -> Tally:
    runs = sorted([pair[0] for pair in times if pair])
    waits = sorted([pair[1] for pair in times if pair])
    return Tally(
        cluster=cluster,
        name=name,
        outcome=outcome,
        at=now,
        count=len(times),
        run_seconds=sum(runs),
        longest_run=max(runs[-1:], default=0),
        run_histogram=_histogram(runs),
        wait_seconds=sum(waits),
        longest_wait=max(waits[-1:], default=0),
        wait_histogram=_histogram(waits),
    )


def _histogram(ordered: list[float]) -> list[int]:
    edges = [0, *(bisect_right(ordered, bound) for bound in Tally.HISTOGRAM_BOUNDS), len(ordered)]
    return [upper - lower for lower, upper in pairwise(edges)]
