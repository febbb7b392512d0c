"""From held to queued, when a job comes within the cluster's look-ahead window."""

from jobmaster.models import Job
from jobmaster.store import clock, wakeups
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.database import BATCH, atomic, skipping_locked, table


def onboard(cluster: ClusterConfig) -> float | None:
    """Onboard one batch. Returns the seconds until there is more to do, if there is."""
    db = cluster.database
    held = table(Job, db).filter(status=Job.Status.HELD, cluster=cluster.name).order_by("run_after")
    first = held.values_list("run_after", flat=True).first()
    if first is None:
        return None
    horizon = clock.now(db) + cluster.transient_threshold
    if first > horizon:
        return (first - horizon).total_seconds()
    with atomic(db):
        ids = list(skipping_locked(held.filter(run_after__lte=horizon)).values_list("pk", flat=True)[:BATCH])
        table(Job, db).filter(pk__in=ids).update(status=Job.Status.QUEUED)
        wakeups.send(db, cluster.name, wakeups.Hint(wakeups.Topic.BUCKETS))
    return 0 if ids else None
