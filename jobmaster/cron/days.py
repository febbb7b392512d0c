"""Which days of a month the two day fields of a cron expression select."""

import re
from dataclasses import dataclass
from functools import lru_cache

from jobmaster.cron.fields import DAYS, WEEKDAYS, expand

SUNDAY, SATURDAY = 0, 6
_FROM_END = re.compile(r"l(?:-([12]?[0-9]|30))?")
_NEAREST = re.compile(r"([0-9]+)w")
_NTH = re.compile(r"([0-9]|[a-z]{3})(?:#([1-5])|l)")


@dataclass(frozen=True)
class Days:
    """A negative day or week counts from the month's end: -1 is the last."""

    dates: frozenset[int]
    nearest_workdays: frozenset[int]
    weekdays: frozenset[int]
    nth_weekdays: frozenset[tuple[int, int]]
    either: bool


def parse_days(day_field: str, weekday_field: str, match_both: bool) -> Days:
    dates: set[int] = set()
    nearest: set[int] = set()
    for item in day_field.split(","):
        if item == "lw":
            nearest.add(-1)
        elif match := _NEAREST.fullmatch(item):
            nearest.update(expand(DAYS, match[1]))
        elif match := _FROM_END.fullmatch(item):
            dates.add(-1 - int(match[1] or 0))
        else:
            dates.update(expand(DAYS, item))
    weekdays: set[int] = set()
    nth: set[tuple[int, int]] = set()
    for item in weekday_field.split(","):
        if match := _NTH.fullmatch(item):
            nth.add((expand(WEEKDAYS, match[1])[0], int(match[2] or -1)))
        else:
            weekdays.update(expand(WEEKDAYS, item))
    # Debian's rule looks only at the first character, so "*/2" beside a weekday means both must hold.
    either = not (match_both or day_field.startswith("*") or weekday_field.startswith("*"))
    return Days(frozenset(dates), frozenset(nearest), frozenset(weekdays), frozenset(nth), either)


@lru_cache(maxsize=2048)
def days_in_month(days: Days, first_weekday: int, length: int) -> tuple[int, ...]:
    """The selected days of a month, which is given as `calendar.monthrange` gives it."""
    weekday_of = {day: (first_weekday + day) % 7 for day in range(1, length + 1)}
    by_date = set()
    by_weekday = set()
    for day, weekday in weekday_of.items():
        numbers = (day, day - length - 1)
        if not days.dates.isdisjoint(numbers):
            by_date.add(day)
        if not days.nearest_workdays.isdisjoint(numbers):
            by_date.add(_nearest_workday(day, weekday, length))
        weeks = ((day + 6) // 7, (day - length - 1) // 7)
        if weekday in days.weekdays or any((weekday, week) in days.nth_weekdays for week in weeks):
            by_weekday.add(day)
    return tuple(sorted(by_date | by_weekday if days.either else by_date & by_weekday))


def _nearest_workday(day: int, weekday: int, length: int) -> int:
    """W never leaves the month."""
    if weekday == SATURDAY:
        return day - 1 if day > 1 else day + 2
    if weekday == SUNDAY:
        return day + 1 if day < length else day - 2
    return day
