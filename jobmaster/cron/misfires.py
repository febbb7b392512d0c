"""What to do with a schedule's due instants. Each fires or is dropped, at a cost that a long outage hardly raises."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice

from jobmaster.cron.rules import Interval
from jobmaster.cron.timing import Timing, in_utc
from jobmaster.cron.zones import TICK

# Enough to count a day of minutes exactly.
COUNT_LIMIT = 1500


@dataclass(frozen=True, slots=True)
class Dropped:
    """`first` and `last` are always exact; unless `exact`, `count` is a lower bound."""

    count: int
    first: datetime
    last: datetime
    exact: bool


@dataclass(frozen=True, slots=True)
class Plan:
    fire: list[datetime]
    dropped: Dropped | None
    next_run_at: datetime | None


def plan_due(
    timing: Timing, *, cursor: datetime, now: datetime, grace: timedelta, misfire: str, max_catch_up: int
) -> Plan:
    """`cursor` is the first instant not yet dealt with. It was promised, so it counts even if the rule lacks it."""
    cursor, now = in_utc(cursor), in_utc(now)
    first = cursor if timing.start_at <= cursor <= timing.end_at else timing.first_from(cursor)
    if first is None or first > now:
        return Plan([], None, first)
    next_run_at = timing.next_after(now)
    on_time_from = now - grace
    if first >= on_time_from:
        return Plan([first, *timing.between(first + TICK, now)], None, next_run_at)

    on_time = list(timing.between(on_time_from, now))
    keep = {"skip": 0, "latest": 0 if on_time else 1, "catch_up": max_catch_up}[misfire]
    # One more than is kept: the newest of those that are dropped.
    late = [*islice(timing.newest_first(first + TICK, on_time_from - TICK), keep + 1), first]
    dropped = _dropped(timing, first, late[keep]) if len(late) > keep else None
    return Plan(late[:keep][::-1] + on_time, dropped, next_run_at)


@lru_cache(maxsize=256)
def _dropped(timing: Timing, first: datetime, last: datetime) -> Dropped:
    if isinstance(timing.rule, Interval):
        second = timing.rule.first_from(first + TICK)
        return Dropped(1 + max(0, (last - second) // timing.rule.step + 1), first, last, exact=True)
    count = 1 + sum(1 for _ in islice(timing.between(first + TICK, last), COUNT_LIMIT))
    return Dropped(count, first, last, exact=count <= COUNT_LIMIT)
