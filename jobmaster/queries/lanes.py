"""Each lane that has work, is paused or is named by a worker or a definition."""

from datetime import datetime

from django.db.models import Count

from jobmaster.conf import get_settings
from jobmaster.models import Job, PublishedJob
from jobmaster.queries import jobs
from jobmaster.queries.reading import COUNT_CAP, Data, count_up_to
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db.transactions import table
from jobmaster.values.priority import Priority

DEPTH_CAP = 100_000


def listing(cluster: ClusterConfig, now: datetime) -> list[Data]:
    oldest: dict[str, datetime] = {}
    for bucket in lanes.survey(cluster, now):
        oldest[bucket.lane] = min(bucket.first_at, oldest.get(bucket.lane, bucket.first_at))
    paused = set(lanes.paused(cluster))
    workers = list(live_workers(cluster, now).filter(runs_jobs=True).only("lanes", "runs_jobs"))
    running = dict(jobs.with_status(cluster, Job.Status.RUNNING).values_list("lane").annotate(Count("lane")))
    named = {lane for worker in workers for lane in worker.lanes} - {"*"} | _published(cluster)
    return [
        {
            "name": lane,
            "paused": lane in paused,
            "due": _depth(cluster, lane, now) if oldest.get(lane, now) < now else {"count": 0, "capped": False},
            "oldest_wait_seconds": max(0, (now - oldest.get(lane, now)).total_seconds()),
            "running": running.get(lane, 0),
            "processes": sum(worker.lanes.get(lane, worker.lanes.get("*", 0)) for worker in workers),
        }
        for lane in sorted({"default", *oldest, *paused, *running, *named})
    ]


def _published(cluster: ClusterConfig) -> set[str]:
    """So that a lane can be paused in a moment when it is empty."""
    default = get_settings().default_cluster
    rows = table(PublishedJob, clusters.home_database()).filter(options__has_key="lane")
    options = rows.values_list("options", flat=True)[:COUNT_CAP]
    return {one["lane"] for one in options if one.get("cluster", default) == cluster.name}


def _depth(cluster: ClusterConfig, lane: str, now: datetime) -> Data:
    # With the priorities named, the index skips the jobs that are not yet due.
    due = jobs.with_status(cluster, Job.Status.QUEUED).filter(
        lane=lane, priority__in=Priority.values, run_after__lte=now
    )
    return count_up_to(due, DEPTH_CAP, ("priority", "run_after"))
