"""Counting jobs in the transaction that ends them, so that the counts are exact."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from django.db import connections

from jobmaster.models import Tally

RETRIED = "retried"
# Seconds that a job ran, and that it waited after it was due. None for one that ended without running.
Times = tuple[float, float] | None
_INSERT = """
    INSERT INTO jobmaster_tally (cluster, name, outcome, at, span, count,
        run_seconds, longest_run, run_histogram, wait_seconds, longest_wait, wait_histogram)
    VALUES
"""
_ROW = "(%s, %s, %s, %s, 0, %s, %s, %s, %s, %s, %s, %s)"
# An old SQLite takes 999 parameters.
_ROWS_AT_ONCE = 90


class Entry(NamedTuple):
    cluster: str
    name: str
    outcome: str
    times: Times = None


def record(db: str, now: datetime, entries: Iterable[Entry]) -> None:
    alike: dict[tuple[str, str, str], list[Times]] = {}
    for entry in entries:
        alike.setdefault(entry[:3], []).append(entry.times)
    record_alike(db, now, alike)


def record_alike(db: str, now: datetime, alike: Mapping[tuple[str, str, str], list[Times]]) -> None:
    """By cluster, name and outcome. Not with bulk_create, whose fixed cost every batch of outcomes would pay."""
    connection = connections[db]
    at = connection.ops.adapt_datetimefield_value(now)
    rows = []
    for key, times in alike.items():
        runs, waits = [pair[0] for pair in times if pair], [pair[1] for pair in times if pair]
        rows.append([*key, at, len(times), *_summary(runs), *_summary(waits)])
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[first : first + _ROWS_AT_ONCE]
        with connection.cursor() as cursor:
            cursor.execute(_INSERT + ", ".join([_ROW] * len(some)), [value for row in some for value in row])


def _summary(seconds: list[float]) -> tuple[float, float, str]:
    """The sum, the longest and the histogram."""
    ordered = sorted(seconds)
    edges = [0, *(bisect_right(ordered, bound) for bound in Tally.HISTOGRAM_BOUNDS), len(ordered)]
    return sum(ordered), max(ordered[-1:], default=0), json.dumps([upper - lower for lower, upper in pairwise(edges)])
