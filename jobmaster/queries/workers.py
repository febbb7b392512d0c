"""The workers and coordinators of a cluster: the live ones, and those that vanished in the last hour."""

from datetime import datetime

from django.db.models import Count

from jobmaster.models import Job, Worker
from jobmaster.queries.reading import MOST_TAKEN, Data, iso
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table


def listing(cluster: ClusterConfig, now: datetime) -> list[Data]:
    active = table(Job, cluster.database).filter(status__in=Job.ACTIVE, cluster=cluster.name)
    held = {(pk, status): n for pk, status, n in active.values_list("worker_id", "status").annotate(Count("status"))}
    rows = table(Worker, cluster.database).filter(cluster=cluster.name).defer("job_names").order_by("-lease_until")
    workers = [
        {
            "id": str(worker.pk),
            "cluster": worker.cluster,
            "name": str(worker),
            "status": "vanished" if worker.lease_until <= now else "stopping" if worker.stop_requested else "live",
            "runs_jobs": worker.runs_jobs,
            "coordinates": worker.coordinates,
            "cron_enabled": worker.cron_enabled,
            "lanes": worker.lanes,
            "version": worker.version,
            "running": held.get((worker.pk, Job.Status.RUNNING), 0),
            "claimed": held.get((worker.pk, Job.Status.CLAIMED), 0),
            "started_at": iso(worker.started_at),
            "heartbeat_at": iso(worker.heartbeat_at),
        }
        for worker in rows[:MOST_TAKEN]
    ]
    return sorted(workers, key=lambda worker: (worker["status"] == "vanished", str(worker["name"])))
