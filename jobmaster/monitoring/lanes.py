"""Each lane that has work, is paused or is named by a worker."""

from datetime import datetime

from django.db.models import Count

from jobmaster.models import Job
from jobmaster.monitoring import jobs
from jobmaster.monitoring.reading import Data, count_up_to
from jobmaster.priority import Priority
from jobmaster.store import lanes, recover
from jobmaster.store.clusters import ClusterConfig

DEPTH_CAP = 100_000


def listing(cluster: ClusterConfig, now: datetime) -> list[Data]:
    oldest: dict[str, datetime] = {}
    for bucket in lanes.survey(cluster, now):
        oldest[bucket.lane] = min(bucket.first_at, oldest.get(bucket.lane, bucket.first_at))
    paused = set(lanes.paused(cluster))
    workers = list(recover.live_workers(cluster, now).filter(runs_jobs=True).only("lanes", "runs_jobs"))
    running = dict(jobs.with_status(cluster, Job.Status.RUNNING).values_list("lane").annotate(Count("lane")))
    named = {lane for worker in workers for lane in worker.lanes} - {"*"}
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


def _depth(cluster: ClusterConfig, lane: str, now: datetime) -> Data:
    # With the priorities named, the index skips the jobs that are not yet due.
    due = jobs.with_status(cluster, Job.Status.QUEUED).filter(
        lane=lane, priority__in=Priority.values, run_after__lte=now
    )
    return count_up_to(due, DEPTH_CAP, ("priority", "run_after"))
