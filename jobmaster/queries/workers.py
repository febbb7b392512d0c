"""The workers and coordinators of a cluster: the live ones, and those that vanished in the last hour."""

from datetime import datetime
from typing import NotRequired, TypedDict

from django.db.models import Count

from jobmaster.models import Job, Worker
from jobmaster.queries.reading import MOST_TAKEN, iso
from jobmaster.queries.records import Id, Moment, Public, Word
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table


class Trouble(TypedDict):
    code: Public[Word]
    # A worker's own words, which quote no payload.
    message: Public[str]
    lane: NotRequired[Public[str | None]]


class WorkerSummary(TypedDict):
    id: Id
    cluster: str
    name: Public[str]
    status: Public[Word]
    runs_jobs: Public[bool]
    coordinates: Public[bool]
    cron_enabled: Public[bool]
    lanes: Public[dict[str, int]]
    max_processes: NotRequired[Public[int | None]]
    # For each lane that has shared jobs, how many it can run at once.
    shared_capacity: NotRequired[Public[dict[str, int]]]
    troubles: NotRequired[Public[list[Trouble]]]
    version: Public[str]
    running: Public[int]
    claimed: int
    started_at: Public[Moment]
    heartbeat_at: Public[Moment]


def listing(cluster: ClusterConfig, now: datetime) -> list[WorkerSummary]:
    active = table(Job, cluster.database).filter(status__in=Job.ACTIVE, cluster=cluster.name)
    counts = {(pk, status): n for pk, status, n in active.values_list("worker_id", "status").annotate(Count("status"))}
    rows = table(Worker, cluster.database).filter(cluster=cluster.name).defer("job_names").order_by("-lease_until")
    workers: list[WorkerSummary] = [
        {
            "id": str(worker.pk),
            "cluster": worker.cluster,
            "name": str(worker),
            "status": "vanished" if worker.lease_until <= now else "stopping" if worker.stop_requested else "live",
            "runs_jobs": worker.runs_jobs,
            "coordinates": worker.coordinates,
            "cron_enabled": worker.cron_enabled,
            "lanes": worker.lanes,
            "max_processes": worker.max_processes,
            "shared_capacity": {
                lane: worker.processes_for(lane) * jobs for lane, jobs in (worker.jobs_per_process or {}).items()
            },
            "troubles": worker.troubles if worker.lease_until > now else [],
            "version": worker.version,
            "running": counts.get((worker.pk, Job.Status.RUNNING), 0),
            "claimed": counts.get((worker.pk, Job.Status.CLAIMED), 0),
            "started_at": iso(worker.started_at),
            "heartbeat_at": iso(worker.heartbeat_at),
        }
        for worker in rows[:MOST_TAKEN]
    ]
    return sorted(workers, key=lambda worker: (worker["status"] == "vanished", worker["name"]))
