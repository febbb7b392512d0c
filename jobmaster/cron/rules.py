"""The three ways in which a schedule repeats, without its start and end.

Each rule answers `first_from(moment)` with its first instant at or after `moment`, both in UTC.
"""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from jobmaster.cron.expression import Expression
from jobmaster.cron.zones import DAY, SECOND, TICK, clock_change, instant_of, offset_at, wall_time
from jobmaster.values.durations import format_duration

# The rarest day that an expression can name, 29 February on a given weekday, comes at least every 40 years.
_SEARCH_YEARS = 50


@dataclass(frozen=True, slots=True)
class Cron:
    expression: Expression
    zone: ZoneInfo

    def first_from(self, moment: datetime) -> datetime | None:
        start = (moment - TICK).replace(microsecond=0) + SECOND
        if self.expression.follows_real_time:
            return self._first_in_real_time(start)
        return instant_of(self.pending_wall_time(start), self.zone)

    def pending_wall_time(self, start: datetime) -> datetime:
        """The first match that the clocks had not yet reached before `start`, a whole second."""
        reached = wall_time(start - SECOND, self.zone)
        if reached.fold:
            reached = wall_time(clock_change(start - DAY, start - SECOND, self.zone) - SECOND, self.zone)
        return self.expression.first_wall_time(reached + SECOND)

    def _first_in_real_time(self, start: datetime) -> datetime | None:
        last_year = start.year + _SEARCH_YEARS
        while start.year <= last_year:
            offset = offset_at(start, self.zone)
            wall = self.expression.first_wall_time((start + offset).replace(tzinfo=None))
            candidate = (wall - offset).replace(tzinfo=UTC)
            # Equal offsets show that the clocks did not change only over a short span.
            checked = min(candidate, start + DAY)
            if offset_at(checked, self.zone) != offset:
                start = clock_change(start, checked, self.zone)
            elif checked == candidate:
                return candidate
            else:
                start = max(checked, candidate - DAY)
        return None

    def describe(self) -> str:
        return self.expression.describe()


@dataclass(frozen=True, slots=True)
class Interval:
    anchor: datetime
    step: timedelta

    def first_from(self, moment: datetime) -> datetime:
        return max(self.anchor, moment + (self.anchor - moment) % self.step)

    def describe(self) -> str:
        names = {"d": "day", "h": "hour", "m": "minute", "s": "second", "ms": "millisecond"}
        parts = re.findall(r"([0-9]+)([a-z]+)", format_duration(self.step))
        words = [f"{count} {names[unit]}{'' if count == '1' else 's'}" for count, unit in parts]
        return "Every " + (words[0].removeprefix("1 ") if len(words) == 1 else " ".join(words))


@dataclass(frozen=True, slots=True)
class Months:
    anchor: datetime
    step: int
    zone: ZoneInfo

    def first_from(self, moment: datetime) -> datetime:
        return self.instant(self.index_from(moment))

    def index_from(self, moment: datetime) -> int:
        months = (moment.year - self.anchor.year) * 12 + moment.month - self.anchor.month
        # Start low: either date can be in another month on the zone's calendar than in UTC.
        index = max(0, (months - 1) // self.step)
        while self.instant(index) < moment:
            index += 1
        return index

    def instant(self, index: int) -> datetime:
        """Always counted from the anchor, so that a short month does not pull the later ones back."""
        if index == 0:
            return self.anchor
        first = wall_time(self.anchor, self.zone)
        year, month = divmod(first.year * 12 + first.month - 1 + index * self.step, 12)
        if year > date.max.year:
            raise OverflowError("date value out of range")
        day = min(first.day, monthrange(year, month + 1)[1])
        return instant_of(first.replace(year=year, month=month + 1, day=day), self.zone)

    def describe(self) -> str:
        first = wall_time(self.anchor, self.zone)
        period = "month" if self.step == 1 else f"{self.step} months"
        clamp = " (or the last day of a shorter month)" if first.day > 28 else ""
        return f"Every {period}, on day {first.day}{clamp}, at {first:%H:%M}"


Rule = Cron | Interval | Months
