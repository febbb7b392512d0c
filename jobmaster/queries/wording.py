"""Figures as people read them, alike in the admin and on a terminal."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from jobmaster.queries.reading import Count
from jobmaster.values.durations import format_duration
from jobmaster.values.options import NEVER


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return (
        f"{seconds:.2g}s" if 1 <= seconds < 10 else format_duration(round(seconds, 0 if seconds >= 10 else 3), parts=2)
    )


def timeout(seconds: float) -> str:
    return "never" if seconds >= NEVER else span(seconds)


def relative(moment: str | None) -> str:
    if not moment:
        return ""
    seconds = round((datetime.fromisoformat(moment) - timezone.now()).total_seconds())
    text = format_duration(abs(seconds), parts=2 if abs(seconds) >= 3600 else 1)
    return f"in {text}" if seconds > 0 else f"{text} ago" if seconds else "now"


def count(counted: Count | float) -> str:
    """A number, or the result of a capped count."""
    if isinstance(counted, dict):
        return f"{counted['count']:,}{'+' * counted['capped']}"
    return f"{counted:,.0f}"


def counted(sentence: Any, number: int, **more: object) -> str:
    """Fill in an `ngettext_lazy(..., "number")` that has a `%(count)s`."""
    return str(sentence % {"number": number, "count": count(number), **more})
