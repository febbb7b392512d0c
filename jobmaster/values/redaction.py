"""Hiding secrets: under their names, and wherever a text quotes them."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jobmaster.values import spellings
from jobmaster.values.payload import Encrypted
from jobmaster.values.secret_names import looks_secret

MASK = "********"
# The key of a secret dict that is a plain word names a field. Any other, such as a card number, is part of the secret.
_FIELD_NAME = re.compile(r"[A-Za-z_ -]{0,24}\d{0,2}")


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: MASK if looks_secret(key) else masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return MASK if isinstance(value, Encrypted) else value


def masked_args(args: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Positional arguments have no keys, so the names of their parameters stand in."""
    return [MASK if i < len(names) and looks_secret(names[i]) else masked(arg) for i, arg in enumerate(args)]


def secrets_in(value: Any, *, secret: bool = False) -> Iterator[str]:
    """The spellings of each value under a secret-looking name, for `scrub` and `quotes`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, secret=secret or looks_secret(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)
    elif secret and _is_quotable(value) and len(str(value)) >= spellings.SHORTEST:
        yield from spellings.spellings(value)


def everything_in(value: Any) -> Iterator[str]:
    """The same for a value that is known to be secret: all of it, however short."""
    if isinstance(value, dict):
        yield from everything_in([*value.values(), *(key for key in value if not _FIELD_NAME.fullmatch(str(key)))])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from everything_in(item)
    elif _is_quotable(value):
        yield from spellings.spellings(value)


def _is_quotable(value: Any) -> bool:
    return value is not None and not isinstance(value, bool | Encrypted)


def quotes(text: str, secrets: Collection[str]) -> bool:
    """Unlike `in`, it sees through escapes."""
    return any(spellings.find(text, secrets))


def scrub(text: str, secrets: Collection[str]) -> str:
    if not secrets:
        return text
    parts, done = [], 0
    for start, end in sorted(spellings.find(text, secrets)):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def scrubbed(value: Any, secrets: Collection[str]) -> Any:
    """The same for a payload. A number, a date or the like is masked if it is a secret."""
    if isinstance(value, dict):
        return {scrubbed(key, secrets): scrubbed(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, secrets) for item in value]
    if isinstance(value, str):
        return scrub(value, secrets)
    return MASK if _is_quotable(value) and str(value) in secrets else value


def scrubbed_progress(progress: dict[str, Any] | None, secrets: Collection[str]) -> dict[str, Any] | None:
    """Its counts stay numbers."""
    return progress and progress | {"message": scrubbed(progress.get("message", ""), secrets)}
