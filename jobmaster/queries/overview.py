"""One cluster at a glance."""

from jobmaster.queries import jobs, lanes, schedules, statistics, workers
from jobmaster.queries.reading import Data, iso
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock


def overview(cluster: ClusterConfig, period: str = "hour") -> Data:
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
