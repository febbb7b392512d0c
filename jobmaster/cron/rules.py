"""The three ways in which a schedule repeats, without its start and end.

Each rule answers `first_from(moment)` with its first instant at or after `moment`, both in UTC.
"""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext, ngettext_lazy

from jobmaster.cron.expression import Expression
from jobmaster.cron.zones import DAY, SECOND, TICK, clock_change, instant_of, offset_at, wall_time
from jobmaster.values.durations import format_duration

_EVERY = {
    "1d": gettext_lazy("Every day"),
    "1h": gettext_lazy("Every hour"),
    "1m": gettext_lazy("Every minute"),
    "1s": gettext_lazy("Every second"),
}
_COUNTED = {
    "d": ngettext_lazy("%(count)d day", "%(count)d days", "count"),
    "h": ngettext_lazy("%(count)d hour", "%(count)d hours", "count"),
    "m": ngettext_lazy("%(count)d minute", "%(count)d minutes", "count"),
    "s": ngettext_lazy("%(count)d second", "%(count)d seconds", "count"),
    "ms": ngettext_lazy("%(count)d millisecond", "%(count)d milliseconds", "count"),
}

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
        if whole := _EVERY.get(text := format_duration(self.step)):
            return str(whole)
        parts = [_COUNTED[unit] % {"count": int(count)} for count, unit in re.findall(r"([0-9]+)([a-z]+)", text)]
        return _("Every %(duration)s") % {"duration": " ".join(parts)}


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
        months = ngettext("Every %(count)d month", "Every %(count)d months", self.step) % {"count": self.step}
        sentence = (
            _("%(every)s, on day %(day)d (or the last day of a shorter month), at %(time)s")
            if first.day > 28
            else _("%(every)s, on day %(day)d, at %(time)s")
        )
        every = _("Every month") if self.step == 1 else months
        return sentence % {"every": every, "day": first.day, "time": f"{first:%H:%M}"}


Rule = Cron | Interval | Months
