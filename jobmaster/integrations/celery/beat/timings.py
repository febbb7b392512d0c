"""From one of Celery's schedules to the fields that time ours."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import groupby
from typing import Any

from celery import schedules
from celery.utils.time import timezone as celery_zones
from django.conf import settings

from jobmaster.cron import parse_zone
from jobmaster.cron.fields import DAYS, HOURS, MINUTES, MONTHS, WEEKDAYS, Field
from jobmaster.exceptions import InvalidSchedule

Fields = dict[str, Any]
_DAY, _HOUR, _MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)


def of_schedule(app: Any, given: Any, *, relative: bool = False) -> Fields:
    if isinstance(given, int | float | timedelta):
        given = schedules.schedule(given, relative)
    # A subclass may decide in any way when it is due.
    if type(given) is schedules.schedule:
        return _of_interval(given.run_every, zone_name(app.timezone), relative=given.relative)
    if type(given) is schedules.crontab:
        given.app = app
        # Versions differ on whether a `nowfun` sets the zone, so Celery is asked which it counts in.
        counted_from, *_ = given.remaining_delta(given.now())
        return of_crontab(given) | {"time_zone": zone_name(counted_from.tzinfo)}
    raise InvalidSchedule(
        f"a {type(given).__name__} cannot be converted, since only a crontab or an interval can. Have a task that "
        "runs often work out the time, and send the real one with an eta",
        "schedule",
    )


def zone_name(zone: tzinfo) -> str:
    if zone is UTC:
        return "UTC"
    if zone is celery_zones.local:
        # Django has set the process's zone.
        return str(settings.TIME_ZONE)
    return parse_zone(str(zone)).key


def _of_interval(step: timedelta, zone: str, *, relative: bool) -> Fields:
    """A `relative` one is cut down to whole days, hours or minutes, and falls on them."""
    unit = next((unit for unit in (_DAY, _HOUR, _MINUTE) if step >= unit), None)
    if not relative or not unit:
        return {"every": step, "time_zone": zone}
    if unit != _DAY:
        midnight = datetime(2001, 1, 1, tzinfo=parse_zone(zone))
        return {"every": step // unit * unit, "start_at": midnight, "time_zone": zone}
    if step.days > 1:
        raise InvalidSchedule("cannot be kept at midnight for more than one day; use a crontab, or drop it", "relative")
    return {"cron": "0 0 * * *", "time_zone": zone}


def of_crontab(crontab: Any) -> Fields:
    """From the values that Celery has worked out, because it reads steps and ranges in a way of its own."""
    # A "*" here makes an expression follow real time when the clocks change. Certain hours stay on the wall clock.
    is_hourly = len(crontab.hour) == len(HOURS.values)
    minutes, hours = _column(MINUTES, crontab.minute, is_hourly), _column(HOURS, crontab.hour, is_hourly)
    days, weekdays = _column(DAYS, crontab.day_of_month), _column(WEEKDAYS, crontab.day_of_week)
    cron = " ".join([minutes, hours, days, _column(MONTHS, crontab.month_of_year), weekdays])
    return {"cron": cron, "match_both_days": "*" not in (days, weekdays)}


def _column(field: Field, chosen: Collection[int], may_use_star: bool = True) -> str:
    values, every = sorted(chosen), field.values
    if len(values) > 2 and values == list(range(values[0], values[-1] + 1, step := values[1] - values[0])):
        span = "*" if may_use_star and values == list(every[::step]) else f"{values[0]}-{values[-1]}"
        return span if step == 1 else f"{span}/{step}"
    runs = ([value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
