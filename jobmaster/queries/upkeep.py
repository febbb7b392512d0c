"""The progress of a cluster's long tasks: its migration, and the purges that were handed to coordinators."""

from jobmaster.models import Purge
from jobmaster.queries.reading import Data, iso
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep.forwarding import remaining

_MOST_PURGES = 10


def migration(cluster: ClusterConfig) -> Data | None:
    if not cluster.is_migrating:
        return None
    left = remaining(cluster)
    figures = {name: getattr(left, name) for name in ("to_forward", "draining", "schedules", "in_transit", "capped")}
    return {"to": cluster.migrate_to, "done": left.is_done, **figures}


def purges(cluster: ClusterConfig) -> list[Data]:
    return [
        {
            "finished_before": iso(purge.finished_before),
            "statuses": purge.statuses,
            "done": purge.done,
            "total": max(purge.total, purge.done),
            "requested_by": purge.requested_by,
            "created_at": iso(purge.created_at),
            "finished_at": iso(purge.finished_at),
        }
        for purge in table(Purge, cluster.database).filter(cluster=cluster.name).order_by("-pk")[:_MOST_PURGES]
    ]
