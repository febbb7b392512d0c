"""One cluster at a glance."""

from typing import TypedDict

from jobmaster.queries import jobs, lanes, schedules, statistics, workers
from jobmaster.queries.lanes import LaneSummary
from jobmaster.queries.reading import iso
from jobmaster.queries.records import Moment
from jobmaster.queries.statistics import Statistics
from jobmaster.queries.workers import WorkerSummary
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock


class Overview(TypedDict):
    cluster: str
    mode: str
    now: Moment
    counts: jobs.Counts
    lanes: list[LaneSummary]
    workers: list[WorkerSummary]
    coming: list[schedules.ScheduleSummary]
    statistics: Statistics


def overview(cluster: ClusterConfig, period: str = "hour") -> Overview:
    now = clock.now(cluster.database)
    return {
        "cluster": cluster.name,
        "mode": cluster.mode,
        "now": iso(now),
        "counts": jobs.counts(cluster),
        "lanes": lanes.listing(cluster, now),
        "workers": workers.listing(cluster, now),
        "coming": schedules.coming(cluster),
        "statistics": statistics.statistics(cluster, now, period),
    }
