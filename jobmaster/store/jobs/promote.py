"""From held to queued, when a job comes within the cluster's look-ahead window."""

from datetime import datetime

from django.db.models.functions import Now

from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table


def promote(cluster: ClusterConfig) -> float | None:
    """Promote one batch. Returns the seconds until there is more to do, if there is."""
    db = cluster.database
    held = table(Job, db).filter(status=Job.Status.HELD, cluster=cluster.name).order_by("run_after")
    # With the time, so that jobs which sleep cost an idle coordinator no query.
    if not (found := held.values_list("run_after", Now()).first()):
        return None
    first: datetime = found[0]
    horizon: datetime = (clock.faked() or found[1] + clock.ahead()) + cluster.transient_threshold
    if first > horizon:
        return (first - horizon).total_seconds()
    with atomic(db):
        ids = list(skipping_locked(held.filter(run_after__lte=horizon)).values_list("pk", flat=True)[:BATCH])
        among(table(Job, db), ids).update(status=Job.Status.QUEUED)
        notifications.send(db, cluster.name, notifications.Hint(notifications.Topic.BUCKETS))
    return 0 if ids else None
