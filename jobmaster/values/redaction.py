"""Hiding values under secret-looking keys, by the rule of Django's error reports."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.views.debug import get_default_exception_reporter_filter

MASK = "********"
# Replacing anything shorter would garble the text, and show what was replaced.
_SHORTEST_SECRET = 4


def looks_secret(key: object) -> bool:
    return bool(get_default_exception_reporter_filter().hidden_settings.search(str(key)))


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: MASK if looks_secret(key) else masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return value


def masked_args(args: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Positional arguments have no keys, so the names of their parameters stand in."""
    return [MASK if i < len(names) and looks_secret(names[i]) else masked(arg) for i, arg in enumerate(args)]


def secrets_in(value: Any, *, secret: bool = False) -> Iterator[str]:
    """The ways in which each secret would be spelt in a message."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, secret=secret or looks_secret(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)
    elif secret and value is not None and not isinstance(value, bool) and len(text := str(value)) >= _SHORTEST_SECRET:
        yield from {text, repr(text)[1:-1], json.dumps(text)[1:-1]}


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text
