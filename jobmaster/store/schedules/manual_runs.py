"""Triggers and backfills. Their jobs are never skipped or superseded: they wait for the schedule's key."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from django.utils.timezone import is_naive

from jobmaster.cron import parse_zone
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

_EARLIEST = datetime(1901, 1, 1, tzinfo=UTC)
_ZONES_DIFFER = timedelta(hours=26)


def trigger(schedule: Schedule) -> Job:
    cluster, row = _runnable(schedule, "trigger")
    (job,) = _run(cluster, row, [clock.now(cluster.database)])
    return job


@dataclass(frozen=True)
class Backfill:
    # The instants that have no job.
    missing: list[datetime]
    have_run: int
    # Jobs in the range that are for none of its instants.
    other_runs: int


def backfill(schedule: Schedule, start: datetime, end: datetime) -> list[Job]:
    return run_at(schedule, plan(schedule, start, end).missing)


def run_at(schedule: Schedule, instants: list[datetime]) -> list[Job]:
    return _run(*_runnable(schedule, "backfill"), instants)


def plan(schedule: Schedule, start: datetime, end: datetime) -> Backfill:
    cluster, row = _runnable(schedule, "backfill")
    if is_naive(start) or is_naive(end):
        raise InvalidSchedule("a backfill's start and end need a time zone")
    if end < start:
        raise InvalidSchedule("a backfill's end is before its start")
    now, zone = clock.now(cluster.database), zone_of(row)
    start, end = max(start, _EARLIEST), min(end, now)
    timing = timing_of(row, zone, now)
    instants = list(islice(timing.between(start, end), bounds.BACKFILL + 1)) if start <= end else []
    if len(instants) > bounds.BACKFILL:
        raise InvalidSchedule(f"a backfill can have at most {bounds.BACKFILL} instants; take a shorter range")
    if not instants:
        return Backfill([], 0, 0)
    runs = _runs(row, start, end)
    # Three o'clock has run for that day, in whichever zone it was. These may lie a day outside the range.
    elsewhere = _runs(row, start - _ZONES_DIFFER, end + _ZONES_DIFFER, but_in=zone)
    moved = {
        at: at.astimezone(parse_zone(old)).replace(tzinfo=parse_zone(zone)).astimezone(UTC)
        for at, old in elsewhere.items()
        if old and timing.first_from(at) != at
    }
    ran, wanted = runs.keys() | moved.values(), set(instants)
    missing = [instant for instant in instants if instant not in ran]
    others = sum(at not in wanted and timing.first_from(moved.get(at, at)) != moved.get(at, at) for at in runs)
    return Backfill(missing, len(instants) - len(missing), others)


def _runs(schedule: Schedule, start: datetime, end: datetime, but_in: str | None = None) -> dict[datetime, str | None]:
    """The instants of its jobs, with the zone of each.

    The unique index sees one database, and earlier runs may have stayed behind in a migration or been archived.
    """
    found: dict[datetime, str | None] = {}
    for db in dict.fromkeys(lookup.places()):
        jobs = table(Job, db).filter(schedule_id=schedule.pk, scheduled_for__range=(start, end))
        jobs = jobs.exclude(scheduled_zone=but_in) if but_in else jobs
        rows = jobs.values_list("scheduled_for", "scheduled_zone")[: 2 * bounds.BACKFILL]
        found |= {at: zone for at, zone in rows if at}
    return found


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
