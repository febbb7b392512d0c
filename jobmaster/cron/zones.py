"""Time zones by name, and the mapping between their wall clocks (naive datetimes) and instants (UTC)."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from jobmaster.cron.zone_hints import hint_for
from jobmaster.exceptions import InvalidSchedule

TICK = timedelta(microseconds=1)
SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)


@lru_cache(maxsize=1024)
def parse_zone(name: str) -> ZoneInfo:
    names = _canonical_names()
    wanted = name.removeprefix("\ufeff").strip().lower().replace(" ", "_")
    if wanted in names:
        return ZoneInfo(names[wanted])
    raise InvalidSchedule(f"{name!r:.60} is not a time zone; {hint_for(wanted[:60], names)}", "time_zone")


@cache
def _canonical_names() -> dict[str, str]:
    # "localtime" is whatever each host is set to, so two coordinators could disagree about it.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def wall_time(instant: datetime, zone: ZoneInfo) -> datetime:
    """What the zone's clocks show. `fold` is 1 during the second pass of a repeated hour."""
    return instant.astimezone(zone).replace(tzinfo=None)


def offset_at(instant: datetime, zone: ZoneInfo) -> timedelta:
    return instant.astimezone(zone).utcoffset() or timedelta()


def instant_of(wall: datetime, zone: ZoneInfo) -> datetime:
    """When the clocks first reach `wall`: on the first pass of a repeated hour, or at the end of a gap."""
    instant = wall.replace(tzinfo=zone, fold=0).astimezone(UTC)
    skipped = wall_time(instant, zone) - wall
    if not skipped:
        return instant
    return clock_change(instant - skipped, instant, zone)


def clock_change(after: datetime, until: datetime, zone: ZoneInfo) -> datetime:
    """The instant at which the offset changes, given that it does so once in this span."""
    start = after.replace(microsecond=0)
    before = offset_at(start, zone)
    seconds = range((until - start) // SECOND + 1)
    return start + SECOND * bisect_left(seconds, True, key=lambda n: offset_at(start + n * SECOND, zone) != before)
