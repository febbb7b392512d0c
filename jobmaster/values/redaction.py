"""Hiding secrets: under their names, and wherever a text quotes them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jobmaster.values import spellings
from jobmaster.values.secret_names import looks_secret

MASK = "********"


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
    """The spellings of each value under a secret-looking name, for `scrub` and `quotes`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, secret=secret or looks_secret(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)
    elif secret and value is not None and not isinstance(value, bool) and len(str(value)) >= spellings.SHORTEST:
        yield from spellings.spellings(value)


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
