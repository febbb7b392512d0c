"""A schedule's fields as a `Timing`."""

from datetime import datetime

from django.utils import timezone

from jobmaster.cron import Timing, parse_zone, split_cron, timing_for
from jobmaster.exceptions import InvalidSchedule
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.values.schedule_fields import clean_field

_TIMING_FIELDS = ("cron", "match_both_days", "every", "start_at", "end_at")


def timing_of(schedule: Schedule, zone: str, now: datetime) -> Timing:
    fields = {name: clean_field(name, getattr(schedule, name)) for name in _TIMING_FIELDS}
    return timing_for(**fields, zone=parse_zone(zone), anchor=fields["start_at"] or schedule.created_at or now)


def fingerprint(schedule: Schedule) -> str:
    """Differs when the schedule is retimed. A change of zone or of its end is no retiming."""
    parts = [str(clean_field(name, getattr(schedule, name)) or "") for name in ("cron", "every", "start_at")]
    return "|".join(parts) + "|both days" * bool(schedule.cron and schedule.match_both_days)


def zone_of(schedule: Schedule, cluster: ClusterConfig | None = None) -> str:
    """A name that is no zone comes back as it is, so that a broken row can be shown. `timing_of` refuses it."""
    try:
        own = split_cron(clean_field("cron", schedule.cron)).time_zone or clean_field("time_zone", schedule.time_zone)
    except InvalidSchedule:
        own = schedule.time_zone
    return str(own or (cluster or clusters.get(schedule.cluster)).time_zone)


def upcoming(schedule: Schedule, count: int, after: datetime | None) -> list[datetime]:
    if after is None:
        after = clock.now(schedule._state.db) if schedule._state.db else timezone.now()
    elif timezone.is_naive(after):
        raise InvalidSchedule("is a naive datetime; give it a time zone", "after")
    return timing_of(schedule, zone_of(schedule), after).upcoming(count, after)


def describe(schedule: Schedule) -> str:
    return timing_of(schedule, zone_of(schedule), timezone.now()).describe()
