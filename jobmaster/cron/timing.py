"""A schedule's instants: its rule, cut to its start and end. Any aware datetime goes in, and UTC comes out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from jobmaster.cron.expression import parse_expression
from jobmaster.cron.rules import Cron, Interval, Months, Rule
from jobmaster.cron.spellings import split_cron
from jobmaster.cron.zones import DAY, SECOND, TICK, instant_of, parse_zone
from jobmaster.exceptions import InvalidSchedule
from jobmaster.values.durations import InvalidDuration, parse_duration

MAX_LENGTH = 200
MAX_MONTHS = 1200
# Within these, a moment can be shown in any zone without overflowing.
_EARLIEST = datetime.min.replace(tzinfo=UTC) + 3 * DAY
_LATEST = datetime.max.replace(tzinfo=UTC) - 3 * DAY
_MONTHS = re.compile(r"([0-9]+) ?(?:mos?|months?|(y|yrs?|years?))")


@dataclass(frozen=True, slots=True)
class Timing:
    text: str
    rule: Rule
    start_at: datetime = _EARLIEST
    end_at: datetime = _LATEST

    def first_from(self, moment: datetime) -> datetime | None:
        """The first instant at or after `moment`."""
        instant = _first_from(self.rule, max(in_utc(moment), self.start_at))
        return instant if instant and instant <= self.end_at else None

    def next_after(self, moment: datetime) -> datetime | None:
        return self.first_from(in_utc(moment) + TICK)

    def upcoming(self, count: int, after: datetime) -> list[datetime]:
        return list(islice(self.between(in_utc(after) + TICK, _LATEST), max(count, 0)))

    def between(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """Oldest first, both ends included."""
        instant = self.first_from(start)
        end = in_utc(end)
        while instant and instant <= end:
            yield instant
            instant = self.next_after(instant)

    def newest_first(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """`between` backwards. Rules only step forwards, so this halves the span until a part has one instant."""
        spans = [(in_utc(start), in_utc(end))]
        while spans:
            start, end = spans.pop()
            instants = list(islice(self.between(start, end), 2))
            if len(instants) < 2:
                yield from instants
            else:
                middle = instants[0] + (end - instants[0]) // TICK // 2 * TICK
                spans += [(instants[0], middle), (middle + TICK, end)]

    def describe(self) -> str:
        is_once = self.start_at == self.end_at == self.first_from(self.start_at)
        return _("Once") if is_once else self.rule.describe()


def in_utc(moment: datetime) -> datetime:
    """Arithmetic on a datetime in any other zone follows the wall clock, not elapsed time."""
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} has no time zone")
    return min(max(moment, _EARLIEST), _LATEST).astimezone(UTC)


# Schedules that fall due together mostly share a rule, and so ask the same question.
@lru_cache(maxsize=2048)
def _first_from(rule: Rule, moment: datetime) -> datetime | None:
    try:
        return rule.first_from(moment)
    except OverflowError:
        return None


def timing_for(
    *,
    cron: str,
    every: str,
    zone: ZoneInfo,
    anchor: datetime,
    match_both_days: bool = False,
    start_at: datetime | None = None,
    end_at: datetime | None = None,
) -> Timing:
    """`anchor` is the first instant of `every`. Raises InvalidSchedule."""
    written = split_cron(cron)
    if (written.cron or written.every) and every.strip():
        raise InvalidSchedule("give either cron or every, not both", "every")
    cron, every = _normalise(written.cron, "cron"), _normalise(written.every or every, "every")
    zone = parse_zone(written.time_zone) if written.time_zone else zone
    if not cron and not every:
        raise InvalidSchedule('give either cron, such as "0 7 * * *", or every, such as "15m"', "cron")
    anchor = in_utc(anchor)
    rule: Rule
    if cron:
        rule = _cron_rule(cron, match_both_days, zone, anchor.year)
    else:
        step = parse_every(every)
        rule = Months(anchor, step, zone) if isinstance(step, int) else Interval(anchor, step)
    return Timing(cron or every, rule, in_utc(start_at or _EARLIEST), in_utc(end_at or _LATEST))


def _normalise(text: str, field: str) -> str:
    text = text.removeprefix("\ufeff").strip()
    if len(text) > MAX_LENGTH:
        raise InvalidSchedule(f"can be at most {MAX_LENGTH} characters, not {len(text)}", field)
    return " ".join(text.lower().split())


@lru_cache(maxsize=4096)
def _cron_rule(text: str, match_both_days: bool, zone: ZoneInfo, year: int) -> Cron:
    rule = Cron(parse_expression(text, match_both_days), zone)
    try:
        fires = rule.first_from(_EARLIEST.replace(year=year)) is not None
    except OverflowError:
        raise InvalidSchedule(f"{text!r} never fires before the year 10000", "cron") from None
    if not fires:
        raise InvalidSchedule(f"{text!r} never fires: the clocks in {zone.key} skip every time it names", "cron")
    return rule


@lru_cache(maxsize=1024)
def parse_every(text: str) -> timedelta | int:
    """Elapsed time, or a number of calendar months."""
    if match := _MONTHS.fullmatch(text):
        months = int(match[1]) * (12 if match[2] else 1)
        if not 1 <= months <= MAX_MONTHS:
            raise InvalidSchedule(f"must be from 1 to {MAX_MONTHS} months, not {text!r}", "every")
        return months
    try:
        step = parse_duration(text, signed=True)
    except InvalidDuration as error:
        raise InvalidSchedule(f'{error} (calendar months are whole, and stand alone: "1mo")', "every") from None
    if step < SECOND:
        raise InvalidSchedule(f"must be at least 1 second, not {text!r}", "every")
    return step


def rezone(old: Timing, new: Timing, *, cursor: datetime, now: datetime) -> datetime | None:
    """Where `cursor`, the pending instant of `old`, goes when only the zone changes.

    A fixed time or a calendar month keeps its pending occurrence, so the result is in the past if that has gone by
    in the new zone. What follows real time carries on from now.
    """
    cursor, now = in_utc(cursor), in_utc(now)
    match old.rule, new.rule:
        case Cron() as before, Cron() as after if not before.expression.follows_real_time:
            moved = instant_of(before.pending_wall_time(cursor.replace(microsecond=0)), after.zone)
        case Months() as before, Months() as after:
            moved = after.instant(before.index_from(cursor))
        case _:
            return cursor if cursor <= now else new.next_after(now)
    instant = new.first_from(moved)
    if instant and instant <= now and instant < cursor and old.first_from(instant) == instant:
        # Noon in the new zone is the old zone's nine o'clock, which has run, and an instant gives only one job.
        return instant + TICK
    return instant
