"""Figures as people read them, alike in the admin and on a terminal."""

import re
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.formats import get_format
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import pgettext, pgettext_lazy

from jobmaster.queries.reading import Count
from jobmaster.values.durations import format_duration
from jobmaster.values.options import NEVER

_UNITS = {
    "d": pgettext_lazy("days, abbreviated", "%(number)sd"),
    "h": pgettext_lazy("hours, abbreviated", "%(number)sh"),
    "m": pgettext_lazy("minutes, abbreviated", "%(number)sm"),
    "s": pgettext_lazy("seconds, abbreviated", "%(number)ss"),
    "ms": pgettext_lazy("milliseconds, abbreviated", "%(number)sms"),
}


def _with_units(duration: str) -> str:
    point = get_format("DECIMAL_SEPARATOR") if "." in duration else ""
    return re.sub("([0-9.]+)([a-z]+)", lambda part: _UNITS[part[2]] % {"number": part[1].replace(".", point)}, duration)


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return _with_units(
        f"{seconds:.2g}s" if 1 <= seconds < 10 else format_duration(round(seconds, 0 if seconds >= 10 else 3), parts=2)
    )


def timeout(seconds: float) -> str:
    return pgettext("timeout", "never") if seconds >= NEVER else span(seconds)


def local(moment: str | None) -> str:
    return f"{timezone.localtime(datetime.fromisoformat(moment)):%Y-%m-%d %H:%M:%S %Z}" if moment else ""


def relative(moment: str | None) -> str:
    if not moment:
        return ""
    seconds = round((datetime.fromisoformat(moment) - timezone.now()).total_seconds())
    if not seconds:
        return _("now")
    text = _with_units(format_duration(abs(seconds), parts=2 if abs(seconds) >= 3600 else 1))
    return (_("in %(span)s") if seconds > 0 else _("%(span)s ago")) % {"span": text}


def cut(text: str, length: int) -> str:
    """Django's own walks through each character, and looks up a translation, even for a text that fits."""
    return text if len(text) <= length else Truncator(text).chars(length)


def count(counted: Count | float) -> str:
    """A number, or the result of a capped count."""
    if isinstance(counted, dict):
        return count(counted["count"]) + "+" * counted["capped"]
    return f"{counted:,.0f}".replace(",", get_format("THOUSAND_SEPARATOR"))


def counted(sentence: Any, number: int, **more: object) -> str:
    """Fill in an `ngettext_lazy(..., "number")` that has a `%(count)s`."""
    return str(sentence % {"number": number, "count": count(number), **more})
