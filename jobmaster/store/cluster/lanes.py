"""Which buckets have work, and pausing lanes."""

from datetime import UTC, datetime
from typing import NamedTuple

from django.db import connections
from django.db.models import QuerySet

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Lane
from jobmaster.store.cluster import events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import notifications
from jobmaster.store.db.transactions import atomic, table
from jobmaster.values import bounds
from jobmaster.values.priority import Priority
from jobmaster.values.text import clean_name

MOST_LANES = 1000

# Steps through the index from lane to lane, so that the cost does not grow with the number of jobs. Backwards, because
# the entries of finished jobs, which an old snapshot keeps from being cleaned up, are at the front.
_QUEUED = "FROM jobmaster_job WHERE status = 'queued' AND cluster = %(cluster)s"
_IN_BUCKET = f"SELECT run_after {_QUEUED} AND lane = lanes.name AND priority = priorities.column1"
_SURVEY = f"""
    WITH RECURSIVE lanes(name, position) AS (
        SELECT (SELECT lane {_QUEUED} ORDER BY lane DESC LIMIT 1), 1
        UNION ALL
        SELECT (SELECT lane {_QUEUED} AND lane < lanes.name ORDER BY lane DESC LIMIT 1), position + 1
        FROM lanes WHERE name IS NOT NULL AND position < {MOST_LANES}
    )
    SELECT name, column1,
        ({_IN_BUCKET} AND run_after <= %(now)s ORDER BY run_after {{direction}} LIMIT 1),
        ({_IN_BUCKET} AND run_after > %(now)s ORDER BY run_after LIMIT 1)
    FROM lanes, (VALUES {", ".join(f"({value})" for value in Priority.values)}) AS priorities
    WHERE name IS NOT NULL
"""


class Bucket(NamedTuple):
    lane: str
    priority: int
    # When its oldest job was or will be due, and when the first of those not yet due will be.
    first_at: datetime
    next_at: datetime | None


def survey(cluster: ClusterConfig, now: datetime, *, any_due_job: bool = False) -> list[Bucket]:
    """Every bucket with a queued job. With `any_due_job`, `first_at` only tells whether one is due: it is cheaper."""
    connection = connections[cluster.database]

    def moment(value: datetime | str) -> datetime:
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=connection.timezone)).astimezone(UTC)

    with connection.cursor() as cursor:
        cursor.execute(
            _SURVEY.format(direction="DESC" if any_due_job else "ASC"),
            {"cluster": cluster.name, "now": connection.ops.adapt_datetimefield_value(now)},
        )
        rows = sorted(cursor.fetchall())
    return [
        Bucket(lane, priority, moment(due or later), later and moment(later))
        for lane, priority, due, later in rows
        if due or later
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
