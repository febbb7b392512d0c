"""Copying django-celery-beat's rows. Each is the schedule of its name, so doing it again doubles nothing."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from celery.schedules import ParseException, crontab
from django.conf import settings
from kombu.utils import json

from jobmaster.cron import parse_zone, timing_for
from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.integrations.celery.beat import calls, entries, timings
from jobmaster.integrations.celery.beat.tables import PeriodicTask
from jobmaster.integrations.celery.beat.timings import Fields
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.paging import by_id
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.schedules import import_export, saving
from jobmaster.values.durations import format_duration

NOT_IMPORTED = "not imported"
_LEFT_OUT = "left out"
# django-celery-beat sends it with each task, and here it also shows which schedules came from there.
_NAME_HEADER = "periodic_task_name"


class Verdict(NamedTuple):
    name: str
    change: str
    # The schedule's status, or why there is none.
    note: str


def import_all(app: Any, *, dry_run: bool) -> Iterator[Verdict]:
    """One that cannot be converted holds up no other."""
    in_code = entries.entries_of(app)
    rows = PeriodicTask.objects.select_related("crontab", "interval", "clocked")
    for page in by_id(rows, BATCH):
        for row in rows.filter(pk__in=page).order_by("pk"):
            if reason := _why_not_needed(row, in_code):
                yield Verdict(row.name, _LEFT_OUT, reason)
                continue
            try:
                yield _import(app, row, dry_run=dry_run)
            except JobMasterError as error:
                change, note = (NOT_IMPORTED, str(error)) if row.enabled else (_LEFT_OUT, f"disabled; {error}")
                yield Verdict(row.name, change, note)


def _why_not_needed(row: PeriodicTask, in_code: dict[str, Any]) -> str:
    if row.name in in_code:
        return "it runs from beat_schedule" + ", though it is disabled here: pause it" * (not row.enabled)
    if row.name == row.task == entries.CLEANUP:
        return "no result backend needs it"
    # Beat disables such a row only at its next look, and then sets the count back.
    if _runs_once(row) and (row.total_run_count or (row.last_run_at and not row.enabled)):
        return "it has had its one run"
    return ""


def _import(app: Any, row: PeriodicTask, *, dry_run: bool) -> Verdict:
    fields: Fields = _converted(app, row) | {"name": row.name}
    stored = _earlier_copy(row.name.strip())
    now, start_at = clock.now(clusters.home_database()), fields["start_at"]
    if row.expires:
        # Beat runs nothing at that very moment.
        if (last := row.expires - timedelta(seconds=1)) < max(now, start_at or now):
            return Verdict(row.name, _LEFT_OUT, "it has expired")
        fields["end_at"] = fields.get("end_at") or last
    # Beat would run it at once. We cannot tell it from one whose copy has run, and been purged since.
    if _runs_once(row) and start_at < now and not (stored and stored.start_at == start_at):
        raise InvalidSchedule(f"its one run was due at {start_at:%Y-%m-%d %H:%M %Z}; give it a new time, or disable it")
    fields |= {"cluster": stored and stored.cluster, "status": _status(row, stored, fields.get("end_at"))}
    cluster, schedule, change = import_export.check_entry(fields)
    if change != "unchanged" and not dry_run:
        saving.write(cluster, schedule)
    return Verdict(row.name, change, str(schedule.status))


def _runs_once(row: PeriodicTask) -> bool:
    return bool(row.one_off or row.clocked)


def _status(row: PeriodicTask, stored: Schedule | None, end_at: datetime | None) -> str:
    """A pause is the operator's to end. One that has run out comes back only with another end."""
    if stored and stored.status == Schedule.Status.RETIRED and stored.end_at == end_at:
        return stored.status
    is_paused = not row.enabled or (stored and stored.status == Schedule.Status.PAUSED)
    return Schedule.Status.PAUSED if is_paused else Schedule.Status.ACTIVE


def _earlier_copy(name: str) -> Schedule | None:
    """In whichever cluster it is now."""
    for cluster in clusters.every().values():
        found = table(Schedule, cluster.database).filter(cluster=cluster.name, name=name).first()
        if found and not cluster.is_archived:
            if _NAME_HEADER not in found.metadata.get("celery", {}).get("headers", {}):
                raise InvalidSchedule("a schedule that did not come from beat has this name; rename one of them")
            return found
    return None


def _converted(app: Any, row: PeriodicTask) -> Fields:
    options = {name: getattr(row, name) or None for name in ("queue", "exchange", "routing_key", "expire_seconds")}
    options |= {"priority": row.priority, "headers": _loaded(row, "headers", dict) | {_NAME_HEADER: row.name}}
    fields = calls.of_call(app, row.task.strip(), _loaded(row, "args", list), _loaded(row, "kwargs", dict), options)
    timing = _timing(app, row)
    if _runs_once(row):
        instant = _first_instant(row, timing) if "cron" in timing else timing["start_at"]
        timing = {"every": "1d", "start_at": instant, "end_at": instant, "time_zone": timing["time_zone"]}
    return calls.with_starting_deadline(app, fields | timing)


def _loaded(row: PeriodicTask, column: str, kind: type) -> Any:
    try:
        value = json.loads(getattr(row, column).strip() or "null") or kind()
    except ValueError as error:
        raise InvalidSchedule(f"is not JSON: {error}", column) from None
    if not isinstance(value, kind):
        raise InvalidSchedule(f"must be a {kind.__name__}, not {type(value).__name__}", column)
    return value


def _timing(app: Any, row: PeriodicTask) -> Fields:
    zone, starts = timings.zone_name(app.timezone), [row.start_time] if row.start_time else []
    if interval := row.interval:
        step = timedelta(**{interval.period: interval.every})
        # It goes on in step with its last run.
        first = row.last_run_at + step if row.last_run_at else row.start_time or row.date_changed + step
        return {"every": format_duration(step), "start_at": max([first, *starts]), "time_zone": zone}
    if cron := row.crontab:
        try:
            parsed = crontab(cron.minute, cron.hour, cron.day_of_week, cron.day_of_month, cron.month_of_year)
        except (ValueError, ParseException) as error:
            raise InvalidSchedule(str(error), "crontab") from None
        zone = cron.timezone if getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True) else zone
        return timings.of_crontab(parsed) | {"start_at": row.start_time, "time_zone": zone}
    if row.clocked:
        return {"every": "1d", "start_at": max([row.clocked.clocked_time, *starts]), "time_zone": zone}
    raise InvalidSchedule("a solar schedule cannot be converted" if row.solar_id else "it has no schedule")


def _first_instant(row: PeriodicTask, timing: Fields) -> datetime | None:
    after = row.start_time or row.last_run_at or row.date_changed
    days = {name: timing[name] for name in ("cron", "match_both_days")}
    return timing_for(**days, every="", zone=parse_zone(timing["time_zone"]), anchor=after).first_from(after)
