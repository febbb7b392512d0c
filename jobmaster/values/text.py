"""Making any text safe to store in a database or show on a terminal."""

import re

from django.utils.functional import Promise

UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


def storable(text: str, length: int) -> str:
    """Escape what PostgreSQL refuses, and cut the middle out of what is too long: a traceback ends in its cause."""
    if len(text) > length:
        half = (length - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return UNSTORABLE.sub(_escape, text)


def one_line(text: str) -> str:
    """Escape line breaks and control characters, so that the text can forge no log line and steer no terminal."""
    return _CONTROL.sub(_escape, text)


def clean_name(value: object, length: int) -> str:
    if not isinstance(value, str):
        kind = "a lazy string; use str() on it" if isinstance(value, Promise) else type(value).__name__
        raise ValueError(f"must be text, not {kind}")
    name = value.strip()
    if not name:
        raise ValueError("must not be blank")
    if len(name) > length:
        raise ValueError(f"is {len(name)} characters long; the limit is {length}")
    if _CONTROL.search(name):
        raise ValueError(f"{name!r} has a control character")
    return str(name)
