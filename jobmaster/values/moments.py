"""The ends of a period as people type them: "2h", "08:30", "yesterday", "2030-01-31 07:00 Asia/Tokyo"."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from django.utils import dateparse, timezone
from django.utils.translation import gettext as _

from jobmaster.values.durations import parse_duration

_DAYS_BACK = {"today": 0, "yesterday": 1}
_YEARS = range(1970, 9000)


def parse_moment(text: str, *, is_end: bool = False) -> datetime:
    """It is in the current time zone unless it names another. As an end, a date includes all of that day."""
    words = text.replace("\ufeff", "").split()
    zone = _zone(words[-1]) if len(words) > 1 else None
    now = datetime.now(zone or timezone.get_current_timezone())
    with suppress(ValueError, OverflowError):
        if (moment := _read(" ".join(words[:-1] if zone else words).lower(), now, is_end)).year in _YEARS:
            return moment
    raise ValueError(
        _("%(text)s is not a time. Give one such as 2h, 08:30, yesterday or 2030-01-31 08:30.")
        % {"text": f"\u201c{text[:60]}\u201d"}
    )


def _zone(word: str) -> tzinfo | None:
    if "/" not in word and word.lower() != "utc":
        return None
    return next((ZoneInfo(name) for name in available_timezones() if name.lower() == word.lower()), None)


def _read(text: str, now: datetime, is_end: bool) -> datetime:
    first, _space, clock = text.partition(" ")
    if first in _DAYS_BACK:
        day: date | None = now.date() - timedelta(days=_DAYS_BACK[first])
    elif re.fullmatch(r"\d{1,2}:[\d:.]+", text):
        day, clock = now.date(), text
    else:
        day = dateparse.parse_date(text) if "-" in text else None
    if day and not clock:
        return datetime.combine(day + timedelta(days=is_end), time(), now.tzinfo)
    if moment := dateparse.parse_datetime(f"{day} {clock}" if day else text.upper()):
        return moment if moment.tzinfo else moment.replace(tzinfo=now.tzinfo)
    if not re.search("[a-z]", text):
        raise ValueError("A number needs a unit.")
    # Not by the wall clock, which may have been put forward meanwhile.
    return now.astimezone(ZoneInfo("UTC")) - parse_duration(text.removesuffix(" ago").removeprefix("-"))
