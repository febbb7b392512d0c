"""Durations as people write them: a timedelta, a number of seconds, or text such as "1h30m"."""

import math
import re
from datetime import timedelta

Duration = timedelta | int | float | str

# Anything longer is a mistake, and would overflow a date sooner or later.
LONGEST = timedelta(days=36500)
_UNIT_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})\s*(ms|[wdhms])\s*")
_TEXT = re.compile(rf"(-?)(?:({_NUMBER})|((?:{_PART.pattern}){{1,6}}))")


class InvalidDuration(ValueError):
    pass


def parse_duration(value: object, *, signed: bool = False) -> timedelta:
    seconds = _seconds(value)
    if abs(seconds) > LONGEST.total_seconds() or math.isnan(seconds):
        raise InvalidDuration("a duration can be at most 100 years")
    if seconds < 0 and not signed:
        raise InvalidDuration(f"{value!r} is negative")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and (match := _TEXT.fullmatch(value.removeprefix("\ufeff").strip().lower())):
        sign, bare, parts = match.group(1, 2, 3)
        total = float(bare) if bare else sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _PART.findall(parts))
        return -total if sign else total
    raise InvalidDuration(f'{value!r:.60} is not a duration; give seconds, or text such as "90s", "1h30m" or "30d"')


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
