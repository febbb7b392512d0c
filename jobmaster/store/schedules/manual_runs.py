"""Triggers and backfills. Their jobs are never skipped or superseded: they wait for the schedule's key."""

from datetime import datetime
from itertools import islice

from django.utils.timezone import is_naive

from jobmaster.exceptions import InvalidSchedule
from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import catalog, clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.schedules import saving
from jobmaster.store.schedules.occurrences import Occurrences
from jobmaster.store.schedules.timings import timing_of, zone_of
from jobmaster.values import bounds


def trigger(schedule: Schedule) -> Job:
    cluster, row = _runnable(schedule, "trigger")
    (job,) = _run(cluster, row, [clock.now(cluster.database)])
    return job


def backfill(schedule: Schedule, start: datetime, end: datetime) -> list[Job]:
    cluster, row = _runnable(schedule, "backfill")
    if is_naive(start) or is_naive(end):
        raise InvalidSchedule("a backfill's start and end need a time zone")
    if end < start:
        raise InvalidSchedule("a backfill's end is before its start")
    now = clock.now(cluster.database)
    instants = list(islice(timing_of(row, zone_of(row), now).between(start, min(end, now)), bounds.BACKFILL + 1))
    if len(instants) > bounds.BACKFILL:
        raise InvalidSchedule(f"a backfill can have at most {bounds.BACKFILL} instants; take a shorter range")
    # The unique index sees one database, and earlier runs may have stayed behind in a migration or been archived.
    ran = set()
    for db in dict.fromkeys(lookup.places()):
        earlier = table(Job, db).filter(schedule_id=row.pk, scheduled_for__range=(start, end))
        ran |= set(earlier.values_list("scheduled_for", flat=True)[: 2 * bounds.BACKFILL])
    return _run(cluster, row, [instant for instant in instants if instant not in ran])


def _runnable(schedule: Schedule, action: str) -> tuple[ClusterConfig, Schedule]:
    row = saving.current(schedule)
    cluster = clusters.get(row.cluster)
    cluster.require_writable()
    saving.require_scheduler(f"{action} the schedule {row.name}")
    catalog.find(row.job_name)
    return cluster, row


def _run(cluster: ClusterConfig, schedule: Schedule, instants: list[datetime]) -> list[Job]:
    db = cluster.database
    with atomic(db):
        occurrences = Occurrences(cluster, clock.now(db))
        ids = occurrences.add(schedule, instants, replaceable=False, is_manual=True)
        occurrences.write()
        return [job for page in batches(ids) for job in table(Job, db).filter(pk__in=page).order_by("pk")]
