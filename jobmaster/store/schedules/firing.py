"""Firing schedules. Any number of coordinators share them out by SKIP LOCKED; none is the leader."""

import logging
import time
from uuid import UUID

from django.db import InterfaceError, InternalError, OperationalError
from django.db.models import QuerySet

from jobmaster.models import Schedule
from jobmaster.store.cluster import events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.paging import ids_after
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table
from jobmaster.store.schedules import cursors, quarantine
from jobmaster.store.schedules.occurrences import Occurrences

# When all that is due is locked, another coordinator is at it; but that one may die.
_LOOK_AGAIN = 0.1
# After an outage each schedule may have much to catch up on, and the transaction must stay short.
_LONGEST_PLANNING = 0.5
_MOST_OCCURRENCES = 2000
_DATABASE_TROUBLE = (OperationalError, InterfaceError, InternalError)


def _schedules(cluster: ClusterConfig) -> QuerySet[Schedule]:
    return table(Schedule, cluster.database).filter(cluster=cluster.name, move_id__isnull=True)


def fire_due(cluster: ClusterConfig) -> float | None:
    """Fire one batch. Returns the seconds until the next instant."""
    sound = _schedules(cluster).filter(quarantine="")
    # Activated without save(), as by a bulk action.
    untimed = sound.filter(status=Schedule.Status.ACTIVE, next_run_at__isnull=True)
    started = untimed.exists() and _advance(cluster, untimed)
    timed = sound.filter(next_run_at__isnull=False).order_by("next_run_at")
    first = timed.values_list("next_run_at", flat=True).first()
    if first is None:
        return 0 if started else None
    if first <= (now := clock.now(cluster.database)):
        return 0 if _advance(cluster, timed.filter(next_run_at__lte=now)) else _LOOK_AGAIN
    return 0 if started else (first - now).total_seconds()


def follow_cluster_zone(cluster: ClusterConfig, after: UUID | None) -> UUID | None:
    """Move one page of the schedules that have no zone of their own. Returns where the next page starts."""
    stale = _schedules(cluster).filter(time_zone="", next_run_at__isnull=False, quarantine="")
    page = ids_after(stale.exclude(cursor_zone=cluster.time_zone), after, BATCH)
    if page:
        _advance(cluster, stale.filter(pk__in=page))
    return page[-1] if len(page) == BATCH else None


def retry_quarantined(cluster: ClusterConfig, after: UUID | None) -> UUID | None:
    """The row may have been mended, or the code or the cluster changed. Returns where the next page starts."""
    page = ids_after(_schedules(cluster).exclude(quarantine=""), after, BATCH)
    for pk in page:
        _advance_alone(cluster, pk)
    return page[-1] if len(page) == BATCH else None


def _advance(cluster: ClusterConfig, schedules: QuerySet[Schedule]) -> int:
    try:
        return _advance_together(cluster, schedules)
    except _DATABASE_TROUBLE:
        raise
    except Exception:
        # Some row is bad, in any way at all: find it, so that the rest can fire.
        return sum(_advance_alone(cluster, pk) for pk in schedules.values_list("pk", flat=True)[:BATCH])


def _advance_alone(cluster: ClusterConfig, pk: UUID) -> int:
    row = _schedules(cluster).filter(pk=pk)
    try:
        return _advance_together(cluster, row)
    except _DATABASE_TROUBLE:
        raise
    except Exception as error:
        cause = quarantine.cause_of(error)
    with atomic(cluster.database):
        for name in skipping_locked(row.exclude(quarantine=cause)).values_list("name", flat=True):
            row.update(quarantine=cause)
            events.record(
                cluster, f"Schedule {name} is quarantined: {quarantine.without_payload(cause)}", logging.ERROR
            )
            return 1
    return 0


def _advance_together(cluster: ClusterConfig, schedules: QuerySet[Schedule]) -> int:
    db = cluster.database
    with atomic(db):
        batch = list(skipping_locked(schedules)[:BATCH])
        now = clock.now(db)
        occurrences = Occurrences(cluster, now)
        alike: dict[tuple[object, ...], list[UUID]] = {}
        enough_at = time.monotonic() + _LONGEST_PLANNING
        for schedule in batch:
            if alike and (occurrences.count > _MOST_OCCURRENCES or time.monotonic() > enough_at):
                break
            # It is missing from a row written without save(), and an interval is counted from it.
            schedule.created_at = schedule.created_at or now
            cursors.advance(cluster, schedule, now, occurrences)
            alike.setdefault(tuple(getattr(schedule, name) for name in cursors.FIELDS), []).append(schedule.pk)
        occurrences.write()
        table(Schedule, db).filter(pk__in=[s.pk for s in batch if s.created_at == now]).update(created_at=now)
        for values, ids in alike.items():
            table(Schedule, db).filter(pk__in=ids).update(**dict(zip(cursors.FIELDS, values, strict=True)))
    return sum(map(len, alike.values()))
