"""Which buckets have work, and pausing lanes."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job, Lane
from jobmaster.store.cluster import events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import notifications
from jobmaster.store.db.dialects import portable_sql
from jobmaster.store.db.transactions import atomic, table
from jobmaster.values import bounds
from jobmaster.values.text import clean_name


class Bucket(NamedTuple):
    lane: str
    priority: int
    # Jobs with keys are claimed apart from the rest.
    is_keyed: bool
    # When its oldest job was or will be due, and when the first of those not yet due will be.
    first_at: datetime
    next_at: datetime | None


def queued_in(cluster: ClusterConfig, bucket: Bucket) -> QuerySet[Job]:
    """The oldest first."""
    jobs = table(Job, cluster.database).filter(status=Job.Status.QUEUED, cluster=cluster.name)
    jobs = jobs.filter(lane=bucket.lane, priority=bucket.priority).order_by("run_after")
    return jobs.filter(turn__gt=0) if bucket.is_keyed else jobs.filter(turn=0)


def survey(cluster: ClusterConfig, now: datetime, *, any_due_job: bool = False) -> list[Bucket]:
    """Every bucket with a queued job. With `any_due_job`, `first_at` only tells whether one is due: it is cheaper."""
    rows = portable_sql.survey_buckets(cluster.database, cluster.name, now, newest_first=any_due_job)
    return [
        Bucket(lane, level, keyed, first, later) for lane, level, keyed, due, later in rows if (first := due or later)
    ]


def paused(cluster: ClusterConfig) -> "QuerySet[Lane, str]":
    return table(Lane, cluster.database).filter(cluster=cluster.name, paused=True).values_list("name", flat=True)


def set_paused(cluster: ClusterConfig, lane: str, is_paused: bool) -> None:
    """Workers claim nothing more from a paused lane. What they already hold goes on."""
    cluster.require_writable()
    try:
        row = Lane(cluster=cluster.name, name=clean_name(lane, bounds.SHORT_NAME_LENGTH), paused=is_paused)
    except ValueError as error:
        raise InvalidOption(f"lane: {error}") from None
    with atomic(cluster.database):
        table(Lane, cluster.database).bulk_create(
            [row], update_conflicts=True, unique_fields=["cluster", "name"], update_fields=["paused"]
        )
        events.record(cluster, f"Lane {row.name} {'paused' if is_paused else 'resumed'}.")
        notifications.send(cluster.database, cluster.name, notifications.Hint(notifications.Topic.BUCKETS))
