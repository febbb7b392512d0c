"""Each lane that has work, is paused or is named by a worker or a definition."""

import math
from collections import Counter, defaultdict
from datetime import datetime
from typing import NotRequired, TypedDict
from uuid import UUID

from django.db import models

from jobmaster.conf import get_settings
from jobmaster.models import Job, PublishedJob, Worker
from jobmaster.queries import jobs
from jobmaster.queries.reading import COUNT_CAP, Count, count_up_to
from jobmaster.queries.records import Public
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.values.priority import Priority

DEPTH_CAP = 100_000


class LaneSummary(TypedDict):
    name: Public[str]
    paused: Public[bool]
    due: Public[Count]
    oldest_wait_seconds: Public[float]
    running: Public[int]
    # How many processes the live workers would give it, beside what the other lanes are running.
    processes: Public[int]
    # How many jobs those would run at once.
    capacity: NotRequired[Public[int]]


def listing(cluster: ClusterConfig, now: datetime) -> list[LaneSummary]:
    oldest: dict[str, datetime] = {}
    for bucket in lanes.survey(cluster, now):
        oldest[bucket.lane] = min(bucket.first_at, oldest.get(bucket.lane, bucket.first_at))
    paused = set(lanes.paused(cluster))
    workers = list(live_workers(cluster, now).filter(runs_jobs=True).only("lanes", "max_processes", "jobs_per_process"))
    running: Counter[str] = Counter()
    by_worker: dict[UUID | None, dict[str, int]] = defaultdict(dict)
    rows = jobs.with_status(cluster, Job.Status.RUNNING).values_list("worker_id", "lane")
    for worker_id, lane, count in rows.annotate(models.Count("lane")):
        running[lane] += count
        by_worker[worker_id][lane] = count
    named = {lane for worker in workers for lane in worker.lanes} - {"*"} | _published(cluster)
    return [
        {
            "name": lane,
            "paused": lane in paused,
            "due": _depth(cluster, lane, now) if oldest.get(lane, now) < now else {"count": 0, "capped": False},
            "oldest_wait_seconds": max(0, (now - oldest.get(lane, now)).total_seconds()),
            "running": running[lane],
            "processes": sum(_processes(worker, lane, by_worker[worker.pk]) for worker in workers),
            "capacity": sum(_capacity(worker, lane, by_worker[worker.pk]) for worker in workers),
        }
        for lane in sorted({"default", *oldest, *paused, *running, *named})
    ]


def _processes(worker: Worker, lane: str, running: dict[str, int]) -> int:
    """Under the cap, a lane can count on what the others leave, on an even share, and on one process at least."""
    size = worker.processes_for(lane)
    beside_the_cap = {CRON_LANE, *worker.lanes}
    if (cap := worker.max_processes) is None or lane in beside_the_cap:
        return size
    used = {name: min(size, math.ceil(count / worker.jobs_in_a_process(name))) for name, count in running.items()}
    others = [count for name, count in used.items() if name != lane and name not in beside_the_cap]
    return min(size, max(cap - sum(others), cap // (len(others) + 1), used.get(lane, 0), 1))


def _capacity(worker: Worker, lane: str, running: dict[str, int]) -> int:
    """A call or a schedule may have brought shared jobs to a lane that none is defined for."""
    return max(_processes(worker, lane, running) * worker.jobs_in_a_process(lane), running.get(lane, 0))


def _published(cluster: ClusterConfig) -> set[str]:
    """So that a lane can be paused in a moment when it is empty."""
    default = get_settings().default_cluster
    rows = table(PublishedJob, clusters.home_database()).filter(options__has_key="lane")
    options = rows.values_list("options", flat=True)[:COUNT_CAP]
    return {one["lane"] for one in options if one.get("cluster", default) == cluster.name}


def _depth(cluster: ClusterConfig, lane: str, now: datetime) -> Count:
    # With the priorities named, the index skips the jobs that are not yet due.
    due = jobs.with_status(cluster, Job.Status.QUEUED).filter(
        lane=lane, priority__in=Priority.values, run_after__lte=now
    )
    return count_up_to(due, DEPTH_CAP, ("priority", "turn", "run_after"))
