"""Durations as people write them: a timedelta, a number of seconds, or text such as "1h30m"."""

import math
import re
from datetime import timedelta

Duration = timedelta | int | float | str

# Anything longer is a mistake, and would overflow a date sooner or later.
LONGEST = timedelta(days=36500)
_UNIT_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_SPELLINGS = {
    "w": "w wk wks week weeks",
    "d": "d day days",
    "h": "h hr hrs hour hours",
    "m": "m min mins minute minutes",
    "s": "s sec secs second seconds",
    "ms": "ms msec msecs millisecond milliseconds",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})\s*({'|'.join(sorted(_UNITS, key=len, reverse=True))})")
_TEXT = re.compile(rf"(-?)(?:({_NUMBER})|({_PART.pattern}(?:(?:,\s)?\s*(?:and\s+)?{_PART.pattern}){{0,5}}))")
_LONE_NUMBER = re.compile(rf"({_NUMBER})\s*(m?)")
_CAPITAL_M = re.compile(r"[0-9.]\s*M(?![A-Za-z])")
_CALENDAR = re.compile(r"[0-9]\s*(?:mos?|months?|y|yrs?|years?)\b", re.IGNORECASE)


class InvalidDuration(ValueError):
    pass


def parse_duration(value: object, *, signed: bool = False) -> timedelta:
    seconds = _seconds(value)
    if abs(seconds) > LONGEST.total_seconds() or math.isnan(seconds):
        raise InvalidDuration("a duration can be at most 100 years")
    if seconds < 0 and not signed:
        raise InvalidDuration(f"{format_duration(value) if isinstance(value, timedelta) else value!r} is negative")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def parse_age(value: object) -> timedelta:
    """How old a job must be to be removed. Misread, it would remove all, so text must leave no doubt of its unit."""
    age = parse_duration(value)
    if age and isinstance(value, str) and (match := _LONE_NUMBER.fullmatch(value.removeprefix("\ufeff").strip())):
        number, is_m = match.group(1), match.group(2)
        if is_m:
            raise InvalidDuration(
                f'"{number}m" may be minutes or months. Write "{number}min", or give days, such as "30d"'
            )
        raise InvalidDuration(f'"{number}" has no unit. Write "{number}d" for days, or "{number}s" for seconds')
    return age


def format_age(age: timedelta) -> str:
    """Text that `parse_age` reads back."""
    return f"{text}in" if _LONE_NUMBER.fullmatch(text := format_duration(age)) else text


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and (match := _TEXT.fullmatch(value.removeprefix("\ufeff").strip().lower())):
        sign, bare, parts = match.group(1, 2, 3)
        refuse_ambiguous(value)
        total = float(bare) if bare else sum(float(n) * _UNIT_SECONDS[_UNITS[u]] for n, u in _PART.findall(parts))
        return -total if sign else total
    if isinstance(value, str) and _CALENDAR.search(value):
        raise InvalidDuration(f'{value!r:.60} is not a duration: months and years vary, so give days, such as "30d"')
    raise InvalidDuration(f'{value!r:.60} is not a duration; give seconds, or text such as "90s", "1h30m" or "30d"')


def refuse_ambiguous(text: str) -> None:
    """Many tools write a month as "1M". Beside hours or seconds it can only be a minute."""
    if _CAPITAL_M.search(text) and not {_UNITS[unit] for _, unit in _PART.findall(text.lower())} & {"h", "s", "ms"}:
        raise InvalidDuration(
            f'{text.strip()!r:.60} is ambiguous: M may be minutes or months. Write "min" for minutes; for months, '
            'give days or, in a schedule\'s every, "mo"'
        )


def format_duration(duration: timedelta | float, *, parts: int = 5) -> str:
    """Text that `parse_duration` reads back, to the millisecond; fewer `parts` keep only the largest units."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    left = round(abs(seconds) * 1000)
    pieces: list[str] = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_UNIT_SECONDS[unit] * 1000))
        if count or pieces:
            pieces.append(f"{count}{unit}" if count else "")
    text = "".join(pieces[:parts])
    return ("-" if seconds < 0 else "") + text if text else "0s"
