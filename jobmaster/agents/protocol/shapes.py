"""Readers for JSON from the other side. What one returns is safe to store and to show; all else is `InvalidMessage`."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from jobmaster.exceptions import JobMasterError
from jobmaster.values import bounds
from jobmaster.values.text import UNSTORABLE, clean_name, storable

Shape = Callable[[Any], Any]

_LARGEST = 10**15
_MOST_ITEMS = 10_000
_WORD = re.compile("[a-z_]{1,30}")


class InvalidMessage(JobMasterError):
    """A message is not what the protocol says. The error names the place, and never quotes the value."""


def decode(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise InvalidMessage("the body is not JSON, or is nested too deeply") from None


def encode(message: Any) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def _expect(value: Any, *kinds: type) -> None:
    if type(value) not in kinds:
        raise InvalidMessage(f"must be {kinds[0].__name__}, not {type(value).__name__}")


def flag(value: Any) -> Any:
    _expect(value, bool)
    return value


def number(value: Any) -> Any:
    """Only for showing: one too large to format is cut down."""
    _expect(value, float, int)
    if isinstance(value, float) and math.isnan(value):
        raise InvalidMessage("must be a number, not NaN")
    return max(-_LARGEST, min(value, _LARGEST))


def within(lowest: float, highest: float) -> Shape:
    """Whole numbers only, if `lowest` is one."""

    def read(value: Any) -> Any:
        _expect(value, type(lowest), int)
        if not lowest <= value <= highest:
            raise InvalidMessage(f"must be from {lowest} to {highest}")
        return value

    return read


def text(value: Any) -> str:
    """Only for showing: it may be escaped and shortened."""
    _expect(value, str)
    return storable(value, 2 * bounds.TRACEBACK_LENGTH)


def exact_text(value: Any) -> Any:
    _expect(value, str)
    if UNSTORABLE.search(value):
        raise InvalidMessage("has a NUL or a lone surrogate")
    return value


def name(length: int) -> Shape:
    def read(value: Any) -> str:
        try:
            return clean_name(value, length)
        except ValueError:
            raise InvalidMessage(f"must be one line of 1 to {length} characters") from None

    return read


def word(value: Any) -> Any:
    """A status or the like, which pages use as a CSS class."""
    _expect(value, str)
    if not _WORD.fullmatch(value):
        raise InvalidMessage("must be one lower-case word")
    return value


def one_of(*choices: str) -> Shape:
    def read(value: Any) -> Any:
        if value not in choices:
            raise InvalidMessage(f"must be one of {', '.join(choices)}")
        return value

    return read


def identifier(value: Any) -> str:
    _expect(value, str)
    try:
        return str(UUID(value))
    except ValueError:
        raise InvalidMessage("must be a UUID") from None


def moment(value: Any) -> str:
    _expect(value, str)
    with suppress(ValueError):
        if (read := datetime.fromisoformat(value)).tzinfo:
            # In the calendar's first and last years, not every zone can show it.
            return read.replace(year=max(2, min(read.year, 9998))).isoformat()
    raise InvalidMessage("must be an ISO 8601 time with an offset")


def anything(value: Any, depth: int = 0) -> Any:
    """A payload, only for showing."""
    if depth > bounds.NESTING + 1:
        raise InvalidMessage("is nested too deeply")
    if isinstance(value, dict):
        return {text(key): anything(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [anything(item, depth + 1) for item in value]
    if isinstance(value, str):
        return storable(value, len(value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def maybe(shape: Shape) -> Shape:
    return lambda value: None if value is None else shape(value)


def list_of(shape: Shape, most: int = _MOST_ITEMS) -> Shape:
    def read(value: Any) -> list[Any]:
        _expect(value, list)
        if len(value) > most:
            raise InvalidMessage(f"must have at most {most} items")
        return [shape(item) for item in value]

    return read


def mapping_to(shape: Shape) -> Shape:
    def read(value: Any) -> dict[str, Any]:
        _expect(value, dict)
        return {text(key): shape(item) for key, item in value.items()}

    return read


def record(required: Mapping[str, Shape], optional: Mapping[str, Shape] | None = None, strict: bool = False) -> Shape:
    """Other keys are dropped or, if `strict`, refused."""
    fields = {**required, **(optional or {})}

    def read(value: Any) -> dict[str, Any]:
        _expect(value, dict)
        if strict and value.keys() - fields.keys():
            raise InvalidMessage(f"may only have the keys: {', '.join(fields)}")
        result = {}
        for key, shape in fields.items():
            try:
                if key in value or key in required:
                    result[key] = shape(value.get(key))
            except InvalidMessage as error:
                raise InvalidMessage(f"{key}: {error}") from None
        return result

    return read
