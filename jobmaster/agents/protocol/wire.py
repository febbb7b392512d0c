"""JSON from the other side. msgspec checks it against a declared type, whose `Tidy` steps then make it safe to keep."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID

import msgspec

from jobmaster.exceptions import JobMasterError
from jobmaster.values import bounds
from jobmaster.values.text import UNSTORABLE, clean_name, storable

Message = TypeVar("Message")

_LARGEST = 10**15


class InvalidMessage(JobMasterError):
    """A message is not what the protocol says. The error names the place, and never quotes the value."""


@dataclass(frozen=True)
class Tidy:
    apply: Callable[[Any], Any]


def decode(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise InvalidMessage("the body is not JSON, or is nested too deeply") from None


def encode(message: object) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def checked(kind: type[Message], value: object) -> Message:
    """Keys that are not declared are dropped. Declare no Literal or Enum: msgspec would quote a value that misses."""
    try:
        return cast(Message, _tidied(msgspec.convert(value, kind), kind))
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at ")
        raise InvalidMessage(f"{place.removeprefix('$.')}: {cause}" if place else cause) from None
    except UnicodeError:
        raise InvalidMessage("a key has a lone surrogate") from None


@cache
def fields_of(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _tidied(value: Any, hint: Any) -> Any:
    if value is not None and is_typeddict(hint):
        return {key: _tidied_field(key, value[key], field) for key, field in fields_of(hint).items() if key in value}
    if value is None or not (parts := get_args(hint)):
        return value
    if get_origin(hint) is list:
        return [_tidied(item, parts[0]) for item in value]
    if get_origin(hint) is dict:
        return {_tidied(key, parts[0]): _tidied(item, parts[1]) for key, item in value.items()}
    # Annotated, NotRequired and `| None` each wrap their first part.
    value = _tidied(value, parts[0])
    return parts[-1].apply(value) if isinstance(parts[-1], Tidy) else value


def _tidied_field(key: str, value: Any, hint: Any) -> Any:
    try:
        return _tidied(value, hint)
    except InvalidMessage as error:
        raise InvalidMessage(f"{key}: {error}") from None


def name(length: int) -> Tidy:
    def clean(value: str) -> str:
        with suppress(ValueError):
            return clean_name(value, length)
        raise InvalidMessage(f"must be one line of 1 to {length} characters")

    return Tidy(clean)


def one_of(*choices: str) -> msgspec.Meta:
    return msgspec.Meta(pattern=rf"\A({'|'.join(choices)})\Z")


def _number(value: float) -> float:
    if isinstance(value, float) and math.isnan(value):
        raise InvalidMessage("must be a number, not NaN")
    return max(-_LARGEST, min(value, _LARGEST))


def _text(value: str) -> str:
    return storable(value, 2 * bounds.TRACEBACK_LENGTH)


def _exact_text(value: str) -> str:
    if UNSTORABLE.search(value):
        raise InvalidMessage("has a NUL or a lone surrogate")
    return value


def _id(value: str) -> str:
    with suppress(ValueError):
        return str(UUID(value))
    raise InvalidMessage("must be a UUID")


def _moment(value: str) -> str:
    with suppress(ValueError):
        if (read := datetime.fromisoformat(value)).tzinfo:
            # In the calendar's first and last years, not every zone can show it.
            return read.replace(year=max(2, min(read.year, 9998))).isoformat()
    raise InvalidMessage("must be an ISO 8601 time with an offset")


def _json(value: Any, depth: int = 0) -> Any:
    if depth > bounds.NESTING + 1:
        raise InvalidMessage("is nested too deeply")
    if isinstance(value, dict):
        return {_text(key): _json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_json(item, depth + 1) for item in value]
    if isinstance(value, str):
        return storable(value, len(value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


ExactText = Annotated[str, Tidy(_exact_text)]
Id = Annotated[str, Tidy(_id)]
Word = Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]{1,30}\Z")]
# These are only for showing: they may be escaped, shortened or cut down.
Json = Annotated[Any, Tidy(_json)]
Moment = Annotated[str, Tidy(_moment)]
Number = Annotated[int | float, Tidy(_number)]
Text = Annotated[str, Tidy(_text)]
