"""Moving a schedule's cursor. Whoever does so holds the schedule's row, and writes its jobs in the same transaction."""

from datetime import datetime

from jobmaster.conf import get_settings
from jobmaster.cron import Timing, plan_due, rezone
from jobmaster.models import Schedule
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.schedules.occurrences import Occurrences
from jobmaster.store.schedules.timings import fingerprint, timing_of, zone_of
from jobmaster.values.schedule_fields import clean_field

FIELDS = ("status", "next_run_at", "cursor_timing", "cursor_zone", "last_run_at", "retired_at", "quarantine")


def is_current(cluster: ClusterConfig, schedule: Schedule) -> bool:
    """Whether the cursor is in the schedule's zone, and not past its end."""
    is_past_end = schedule.next_run_at and schedule.end_at and schedule.next_run_at > schedule.end_at
    return schedule.cursor_zone == zone_of(schedule, cluster) and not is_past_end


def advance(cluster: ClusterConfig, schedule: Schedule, now: datetime, occurrences: Occurrences) -> None:
    """Deal with all that is due, and leave the cursor at the next instant. Changes only FIELDS, and only in memory."""
    schedule.quarantine = ""
    if schedule.status != Schedule.Status.ACTIVE:
        schedule.next_run_at = None
        return
    zone, timed_as = zone_of(schedule, cluster), fingerprint(schedule)
    timing = timing_of(schedule, zone, now)
    if schedule.next_run_at is None or schedule.cursor_timing != timed_as:
        cursor = timing.next_after(now)
    elif schedule.cursor_zone == zone:
        cursor = _fire(schedule, timing, schedule.next_run_at, now, occurrences)
    else:
        before = timing_of(schedule, schedule.cursor_zone, now)
        cursor = _fire(schedule, before, schedule.next_run_at, now, occurrences)
        cursor = cursor and rezone(before, timing, cursor=cursor, now=now)
        if cursor and cursor <= now:
            # Its wall-clock time has gone by in the new zone. Nobody missed it, so no misfire policy drops it.
            occurrences.add(schedule, [cursor], replaceable=False)
            schedule.last_run_at, cursor = cursor, timing.next_after(now)
    if cursor and schedule.end_at and cursor > schedule.end_at:
        cursor = None
    schedule.next_run_at, schedule.cursor_timing, schedule.cursor_zone = cursor, timed_as, zone
    if cursor is None:
        schedule.status, schedule.retired_at = Schedule.Status.RETIRED, now


def _fire(
    schedule: Schedule, timing: Timing, cursor: datetime, now: datetime, occurrences: Occurrences
) -> datetime | None:
    if cursor > now:
        return cursor
    settings = get_settings().cron
    misfire, own_bound = clean_field("misfire", schedule.misfire), clean_field("max_catch_up", schedule.max_catch_up)
    schedule.overlap = clean_field("overlap", schedule.overlap)
    plan = plan_due(
        timing,
        cursor=cursor,
        now=now,
        grace=settings.misfire_grace,
        misfire=misfire,
        max_catch_up=settings.max_catch_up if own_bound is None else min(own_bound, settings.max_catch_up),
    )
    if plan.dropped:
        occurrences.add_record(schedule, plan.dropped)
    if plan.fire:
        occurrences.add(schedule, plan.fire, replaceable=misfire != Schedule.Misfire.CATCH_UP)
        schedule.last_run_at = plan.fire[-1]
    return plan.next_run_at
