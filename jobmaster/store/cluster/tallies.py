"""Counting jobs in the transaction that ends them, so that the counts are exact."""

import json
from bisect import bisect_right
from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise

from jobmaster.models import Tally
from jobmaster.store.db.dialects import portable_sql

RETRIED = "retried"
# Seconds that a job ran, and that it waited after it was due. None for one that ended without running.
Times = tuple[float, float] | None


def record(db: str, now: datetime, alike: Mapping[tuple[str, str, str], list[Times]]) -> None:
    """By cluster, name and outcome."""
    rows = []
    for key, times in alike.items():
        runs, waits = [pair[0] for pair in times if pair], [pair[1] for pair in times if pair]
        rows.append([*key, len(times), *_summary(runs), *_summary(waits)])
    portable_sql.insert_tallies(db, now, rows)


def _summary(seconds: list[float]) -> tuple[float, float, str]:
    """The sum, the longest and the histogram."""
    ordered = sorted(seconds)
    edges = [0, *(bisect_right(ordered, bound) for bound in Tally.HISTOGRAM_BOUNDS), len(ordered)]
    return sum(ordered), max(ordered[-1:], default=0), json.dumps([upper - lower for lower, upper in pairwise(edges)])
