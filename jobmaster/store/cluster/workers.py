"""The rows of workers and coordinators. A row is a lease: whoever stops renewing it is taken for dead."""

from datetime import datetime, timedelta

from django.db.models import QuerySet

from jobmaster.conf import get_settings
from jobmaster.models import Worker
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.transactions import BATCH, table

# How long a vanished worker stays on show.
_REMEMBERED = timedelta(hours=1)


def live_workers(cluster: ClusterConfig, now: datetime) -> QuerySet[Worker]:
    return table(Worker, cluster.database).filter(cluster=cluster.name, lease_until__gt=now)


def renew(db: str, worker: Worker) -> bool:
    """Renew the lease, putting the row back if it is gone. Returns whether someone has asked the worker to stop."""
    now = clock.now(db)
    worker.started_at = worker.started_at or now
    worker.heartbeat_at, worker.lease_until = now, now + get_settings().worker.claim_lease
    row = table(Worker, db).filter(pk=worker.pk)
    if not row.update(heartbeat_at=worker.heartbeat_at, lease_until=worker.lease_until, troubles=worker.troubles):
        table(Worker, db).bulk_create([worker], ignore_conflicts=True)
    return stop_is_requested(db, worker)


def stop_is_requested(db: str, worker: Worker) -> bool:
    return table(Worker, db).filter(pk=worker.pk, stop_requested=True).exists()


def leave(db: str, worker: Worker) -> None:
    table(Worker, db).filter(pk=worker.pk).delete()


def request_stop(worker: Worker) -> None:
    db = clusters.get(worker.cluster).database
    table(Worker, db).filter(pk=worker.pk).update(stop_requested=True)
    worker.stop_requested = True
    notifications.send(db, worker.cluster, notifications.Hint(notifications.Topic.WORKERS))


def forget_vanished(cluster: ClusterConfig) -> None:
    workers = table(Worker, cluster.database)
    gone = workers.filter(cluster=cluster.name, lease_until__lt=clock.now(cluster.database) - _REMEMBERED)
    if ids := list(gone.values_list("pk", flat=True)[:BATCH]):
        workers.filter(pk__in=ids).delete()
