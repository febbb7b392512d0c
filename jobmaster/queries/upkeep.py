"""The progress of a cluster's long tasks: its migration, and the purges that were handed to coordinators."""

from typing import TypedDict

from jobmaster.models import Purge
from jobmaster.queries.reading import iso
from jobmaster.queries.records import Moment
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep.forwarding import count_bound, remaining

_MOST_PURGES = 10


class Migration(TypedDict):
    to: str | None
    done: bool
    to_forward: int
    # Of those, at least so many cannot leave this database.
    must_finish_here: int
    draining: int
    schedules: int
    in_transit: int
    capped: bool


class PurgeProgress(TypedDict):
    finished_before: Moment
    statuses: list[str]
    done: int
    total: int
    # A large one has no total until a coordinator has counted its jobs.
    is_counted: bool
    requested_by: str
    created_at: Moment
    finished_at: Moment | None
    archive_to: str | None
    was_stopped: bool
    # Those that it ended without.
    left: int


def migration(cluster: ClusterConfig) -> Migration | None:
    if not cluster.is_migrating:
        return None
    left = remaining(cluster)
    return {
        "to": cluster.migrate_to,
        "done": left.is_done,
        "to_forward": left.to_forward,
        "must_finish_here": count_bound(cluster) if left.to_forward else 0,
        "draining": left.draining,
        "schedules": left.schedules,
        "in_transit": left.in_transit,
        "capped": left.capped,
    }


def purges(cluster: ClusterConfig) -> list[PurgeProgress]:
    return [
        {
            "finished_before": iso(purge.finished_before),
            "statuses": purge.statuses,
            "done": purge.done,
            "total": max(purge.total, purge.done),
            "is_counted": bool(purge.total or purge.done or (purge.finished_at and not purge.was_stopped)),
            "requested_by": purge.requested_by,
            "created_at": iso(purge.created_at),
            "finished_at": iso(purge.finished_at),
            "archive_to": purge.archive_to,
            "was_stopped": purge.was_stopped,
            "left": max(0, purge.total - purge.done) if purge.finished_at else 0,
        }
        for purge in table(Purge, cluster.database).filter(cluster=cluster.name).order_by("-pk")[:_MOST_PURGES]
    ]
