"""A cron expression: the wall-clock times that it names, in no zone, and its reading in English."""

import re
from bisect import bisect_left
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from django.utils.translation import gettext, pgettext

from jobmaster.cron.days import Days, days_in_month, parse_days
from jobmaster.cron.fields import DAYS, HOURS, MINUTES, MONTHS, SECONDS, WEEKDAYS, Field, expand
from jobmaster.exceptions import InvalidSchedule

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LEAP_YEAR, _COMMON_YEAR = 2000, 2001
_SPECIAL_DAY = re.compile(r"[lw]$|#")
_LONG_NAME = re.compile(
    r"\b(?:(?:sun|mon|tues|wednes|thurs|fri|satur)day|tues|weds|thurs?"
    r"|january|february|march|april|june|july|august|sept(?:ember)?|october|november|december)(?=l?\b)"
)


@dataclass(frozen=True, eq=False)
class Expression:
    columns: tuple[str, ...]  # always six, seconds first
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    months: tuple[int, ...]
    follows_real_time: bool

    def first_wall_time(self, earliest: datetime) -> datetime:
        """The first match at or after a whole second. Raises OverflowError past the year 9999."""
        today = earliest.date()
        day = self._first_date(today.year, today.month, today.day)
        if day == today:
            if clock := self._first_time(earliest.hour, earliest.minute, earliest.second):
                return datetime.combine(day, clock)
            day = self._first_date(today.year, today.month, today.day + 1)
        return datetime.combine(day, time(self.hours[0], self.minutes[0], self.seconds[0]))

    def _first_date(self, year: int, month: int, day: int) -> date:
        while year <= date.max.year:
            if month in self.months:
                days = days_in_month(self.days, *monthrange(year, month))
                if later := days[bisect_left(days, day) :]:
                    return date(year, month, later[0])
            year, month, day = year + month // 12, month % 12 + 1, 1
        raise OverflowError("date value out of range")

    def _first_time(self, hour: int, minute: int, second: int) -> time | None:
        if hour in self.hours:
            if minute in self.minutes and second <= self.seconds[-1]:
                return time(hour, minute, self.seconds[bisect_left(self.seconds, second)])
            if minute < self.minutes[-1]:
                return time(hour, self.minutes[bisect_left(self.minutes, minute + 1)], self.seconds[0])
        if hour < self.hours[-1]:
            return time(self.hours[bisect_left(self.hours, hour + 1)], self.minutes[0], self.seconds[0])
        return None

    def describe(self) -> str:
        fields = (SECONDS, MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS)
        columns = [_plainly(field, column) for field, column in zip(fields, self.columns, strict=True)]
        if self.columns[3] in ("1/1", "*/1") and not self.days.either:
            columns[3] = "*"
        if _is_beyond_the_library(columns):
            return gettext("As its cron expression says")
        descriptor = _descriptor(columns, "en_US")
        reading = str(descriptor.get_description())
        mended = self._mended(reading, descriptor.get_day_of_week_description())
        # Translators: the locale of the cron-descriptor package that puts cron into your language, such as de_DE.
        if (locale := pgettext("locale of cron-descriptor", "en_US")) == "en_US":
            return mended
        if mended != reading:
            # The library is wrong here, and only its English can be mended.
            return gettext("As its cron expression says")
        return str(_descriptor(columns, locale).get_description())

    def _mended(self, reading: str, weekdays: str) -> str:
        if self.days.either and weekdays and ", or " not in reading:
            # Beside "fri#2" and the like, the library leaves out that either day field is enough.
            return reading.replace(weekdays, ", or " + weekdays.removeprefix(", ").removeprefix("only "))
        # A list that stands for "*/10" looks to the library as if either day field were enough.
        return reading if self.days.either else reading.replace(", or on ", ", only on ").replace(", or ", ", ")


def _descriptor(columns: list[str], locale: str) -> Any:
    from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]

    # As attributes, since django-celery-beat holds the library at version 1, whose options take no arguments.
    options = Options()
    options.locale_code = locale
    options.use_24hour_time_format = options.six_field_expression_has_seconds = True
    return ExpressionDescriptor(" ".join(columns).upper(), options)


def _is_beyond_the_library(columns: list[str]) -> bool:
    """Version 1 misreads "L-3", and a list that holds an L, a W or a #."""
    lists = [column.split(",") for column in (columns[3], columns[5]) if "," in column]
    is_hard = "l-" in columns[3] or any(_SPECIAL_DAY.search(item) for items in lists for item in items)
    return is_hard and version("cron-descriptor").startswith("1.")


def _plainly(field: Field, column: str) -> str:
    """Only as a whole column do all versions of the library understand a "*" or a step."""
    items = re.sub(r"\b0+(?=[0-9])", "", column).split(",")
    if len(items) == 1 and field is not WEEKDAYS:
        return _spelt_out(field, items[0])
    if "*" in items:
        return "*"
    if "/" in column and not any(map(_SPECIAL_DAY.search, items)):
        return ",".join(map(str, expand(field, column)))
    return ",".join(items)


def _spelt_out(field: Field, item: str) -> str:
    """A step starts anew with each hour or month: "*/40" is 0 and 40 past, and the library would say "every 40"."""
    span, _, step = item.partition("/")
    if not step:
        return item
    values = expand(field, item)
    if "-" in span:
        is_even = len(values) > 1
    elif field is DAYS:
        is_even = span in ("*", "1") and int(step) <= 2
    else:
        is_even = len(values) * int(step) == len(field.values)
    return item if is_even else ",".join(map(str, values))


@lru_cache(maxsize=4096)
def parse_expression(text: str, match_both_days: bool = False) -> Expression:
    """`text` is in lower case. What comes back has a match in some year."""
    second, minute, hour, day, month, weekday = columns = _six_columns(text)
    expression = Expression(
        columns=columns,
        seconds=expand(SECONDS, second),
        minutes=expand(MINUTES, minute),
        hours=expand(HOURS, hour),
        days=parse_days(day, weekday, match_both_days),
        months=expand(MONTHS, month),
        follows_real_time=minute.startswith("*") or hour.startswith("*"),
    )
    lengths = {monthrange(year, number)[1] for year in (_LEAP_YEAR, _COMMON_YEAR) for number in expression.months}
    if not any(days_in_month(expression.days, first, length) for length in lengths for first in range(7)):
        raise InvalidSchedule(f"{text!r} never fires: none of its months has such a day", "cron")
    return expression


def _six_columns(text: str) -> tuple[str, ...]:
    if text.startswith("@") and text not in ALIASES:
        raise InvalidSchedule(f"{text!r} is not an alias; use one of {', '.join(ALIASES)} or @every 5m", "cron")
    columns = ALIASES.get(text, text).split()
    _refuse_eventbridge(text, columns)
    if len(columns) not in (5, 6, 7):
        raise InvalidSchedule(
            "expected five fields (minute, hour, day of month, month, weekday), or six with the seconds first, "
            f"but found {len(columns)}",
            "cron",
        )
    if len(columns) == 7 and columns[6] not in ("*", "?"):
        raise InvalidSchedule(
            f"{columns[6]!r} is in the seventh field, Quartz's year field, which can only be *; "
            "start_at and end_at limit a schedule in time",
            "cron",
        )
    *clock, day, month, weekday = columns[:6]
    is_quartz = len(columns) == 7 or (len(columns) == 6 and day == "?")
    if is_quartz and re.search(r"(?:^|[,l-])[0-9]", weekday):
        raise WEEKDAYS.refusal(
            weekday, 'Quartz and Spring, which write "?", number the weekdays differently, so use a name such as mon'
        )
    # Other spellings of the same thing: "Sunday", "20-L", "W15" and "L5".
    month, weekday = (_LONG_NAME.sub(lambda name: name[0][:3], column) for column in (month, weekday))
    day = re.sub(r"\bw([0-9]+)\b", r"\1w", re.sub(r"-l\b", "-31", day))
    weekday = re.sub(r"\bl([0-7])\b", r"\1l", weekday)
    return (*["0", *clock][-3:], "*" if day == "?" else day, month, "*" if weekday == "?" else weekday)


def _refuse_eventbridge(text: str, columns: list[str]) -> None:
    """Its six fields have a "?" for one of the days, where ours have the hour or the month."""
    if text.startswith(("cron(", "rate(")):
        raise InvalidSchedule(f"{text!r} is AWS EventBridge's dialect; give five cron fields, or use every", "cron")
    if len(columns) == 6 and "?" in (columns[2], columns[4]):
        five = " ".join(columns[:5]).replace("?", "*")
        # It counts weekdays from Sunday as 1.
        advice = (
            "leave out the year, and name the weekdays"
            if re.search(r"(?:^|[,-])[0-9]", columns[4])
            else f"write {five!r}"
        )
        raise InvalidSchedule(
            f"{text!r} is AWS EventBridge's dialect, which ends in a year; "
            f"here six fields start with the seconds, so {advice}",
            "cron",
        )
