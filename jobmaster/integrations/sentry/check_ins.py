"""Check-ins for the schedules with `monitor=True`. An occurrence is one check-in, through all its attempts."""

import hashlib
import math
import re
from typing import Any
from uuid import UUID

from sentry_sdk.crons import capture_checkin

from jobmaster.cron.expression import parse_expression
from jobmaster.cron.fields import DAYS, HOURS, MINUTES, MONTHS, WEEKDAYS, Field, expand
from jobmaster.cron.timing import parse_every
from jobmaster.telemetry import observers
from jobmaster.values.attempts import Assignment

_LONGEST_SLUG = 50
_LONGEST_RUN_MINUTES = 7 * 24 * 60
# The longest of the default delays before a retry.
_RETRY_MINUTES = 60
_PLAIN_ITEM = re.compile(r"(?:\*|\d+|[a-z]{3})(?:-(?:\d+|[a-z]{3}))?(?:/\d+)?")


def send(job: Assignment, status: str, *, is_suspended: bool = False) -> None:
    if schedule := observers.carried(job, "monitor"):
        config: Any = None
        has_both = schedule.get("match_both_days", False)
        if status == "in_progress" and (timing := timing_of(schedule["cron"], schedule["every"], has_both)):
            minutes = math.ceil((job.timeout + job.stop_grace) / 60) + (_RETRY_MINUTES if schedule["retries"] else 0)
            config = {
                "schedule": timing,
                "timezone": job.scheduled_zone,
                "max_runtime": _LONGEST_RUN_MINUTES if is_suspended else min(minutes, _LONGEST_RUN_MINUTES),
            }
        # By the job's id, so that whichever process learns of its end can close it.
        capture_checkin(slug_of(schedule["name"]), UUID(job.id).hex, status, monitor_config=config)


def slug_of(name: str) -> str:
    """A name that loses more than its dots gets a digest, so that two schedules do not share a monitor."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if slug == name.replace(".", "-") and len(slug) <= _LONGEST_SLUG and not slug.isdigit():
        return slug
    return f"{slug[-41:].lstrip('-_') or 'schedule'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def timing_of(cron: str, every: str, match_both_days: bool = False) -> dict[str, Any] | None:
    """None if Sentry has no way to say it."""
    if every:
        return _interval(every)
    if match_both_days and parse_expression(cron).days.either:
        return None
    columns = parse_expression(cron).columns[1:]
    if not all(_PLAIN_ITEM.fullmatch(item) for column in columns for item in column.split(",")):
        return None
    fields = zip((MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS), columns, strict=True)
    return {"type": "crontab", "value": " ".join(_without_wrapping(*pair) for pair in fields)}


def _interval(every: str) -> dict[str, Any]:
    step = parse_every(every)
    if isinstance(step, int):
        return {"type": "interval", "value": step, "unit": "month"}
    # Sentry counts in minutes. An early check-in does no harm, so rounding up raises no false alarm.
    return {"type": "interval", "value": math.ceil(step.total_seconds() / 60), "unit": "minute"}


def _without_wrapping(field: Field, column: str) -> str:
    """Not every parser reads a range such as sat-sun."""
    ranges = re.findall(r"(\w+)-(\w+)", column)
    if all(expand(field, first) < expand(field, last) for first, last in ranges):
        return column
    return ",".join(map(str, expand(field, column)))
