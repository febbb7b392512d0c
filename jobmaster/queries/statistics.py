"""What ended in the last hour, day or week. It is read from the folded tallies, never from the job table."""

from collections import Counter
from datetime import datetime, timedelta
from typing import TypedDict, cast

from django.db.models import Max, Sum

from jobmaster.models import Job
from jobmaster.queries.reading import iso
from jobmaster.queries.records import Moment
from jobmaster.store.cluster import folding, tallies
from jobmaster.store.cluster.clusters import ClusterConfig

PERIODS = {"hour": folding.MINUTE, "day": folding.HALF_HOUR, "week": folding.THREE_HOURS}
OUTCOMES = (*map(str, Job.FINISHED), tallies.RETRIED)
# Skipped and cancelled jobs have mostly not run, and would pull an average down.
_TIMED = (Job.Status.SUCCEEDED, Job.Status.FAILED, tallies.RETRIED)
_TOP = 5


class Outcomes(TypedDict):
    succeeded: int
    failed: int
    cancelled: int
    skipped: int
    retried: int


class Step(Outcomes):
    at: Moment
    mean_wait_seconds: float
    longest_wait_seconds: float


class JobFigures(Outcomes):
    name: str
    mean_run_seconds: float
    longest_run_seconds: float


class Statistics(TypedDict):
    period: str
    step_seconds: int
    totals: dict[str, int]
    mean_wait_seconds: float
    series: list[Step]
    slowest: list[JobFigures]
    most_failing: list[JobFigures]


def statistics(cluster: ClusterConfig, now: datetime, period: str = "hour") -> Statistics:
    span = PERIODS[period]
    steps = int(folding.KEPT_FOR[span].total_seconds()) // span
    starts = [folding.start_of(span, now) - timedelta(seconds=span * back) for back in reversed(range(steps))]
    rows = folding.rows(cluster, span).filter(at__gte=starts[0], at__lte=now)

    by_time = {at: _Sum() for at in starts}
    for at, *figures in rows.values_list("at", "outcome").annotate(
        Sum("count"), Sum("wait_seconds"), Max("longest_wait")
    ):
        by_time[at].add(*figures)
    by_name: dict[str, _Sum] = {}
    for name, *figures in rows.values_list("name", "outcome").annotate(
        Sum("count"), Sum("run_seconds"), Max("longest_run")
    ):
        by_name.setdefault(name, _Sum()).add(*figures)

    names: list[JobFigures] = [
        {"name": name, **total.outcomes, "mean_run_seconds": total.mean, "longest_run_seconds": total.longest}
        for name, total in by_name.items()
        if total.timed
    ]
    failing = [entry for entry in names if entry["failed"] or entry["retried"]]
    waited = sum(total.seconds for total in by_time.values())
    return {
        "period": period,
        "step_seconds": span,
        "totals": {outcome: sum(total.counts[outcome] for total in by_time.values()) for outcome in OUTCOMES},
        "mean_wait_seconds": waited / (sum(total.timed for total in by_time.values()) or 1),
        "series": [
            {"at": iso(at), **total.outcomes, "mean_wait_seconds": total.mean, "longest_wait_seconds": total.longest}
            for at, total in by_time.items()
        ],
        "slowest": sorted(names, key=lambda entry: entry["mean_run_seconds"], reverse=True)[:_TOP],
        "most_failing": sorted(failing, key=lambda entry: (entry["failed"], entry["retried"]), reverse=True)[:_TOP],
    }


class _Sum:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.timed = 0
        self.seconds = self.longest = 0.0

    def add(self, outcome: str, count: int, seconds: float, longest: float) -> None:
        self.counts[outcome] += count
        if outcome in _TIMED:
            self.timed += count
            self.seconds += seconds
            self.longest = max(self.longest, longest)

    @property
    def mean(self) -> float:
        return self.seconds / (self.timed or 1)

    @property
    def outcomes(self) -> Outcomes:
        return cast(Outcomes, {outcome: self.counts[outcome] for outcome in OUTCOMES})
