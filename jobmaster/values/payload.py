"""Arguments and results as JSON. Whatever `to_json` accepts comes back equal, tuples as lists.

A value that JSON lacks is stored as {"$type": ..., "$value": ...}. The types are a fixed list: nothing is imported.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Model
from django.dispatch import Signal
from django.utils.functional import Promise

from jobmaster.exceptions import InvalidPayload, PayloadTooLarge
from jobmaster.values import bounds, cipher
from jobmaster.values.subclasses import EXACT_TYPES, WouldLoseData, as_base_type
from jobmaster.values.text import UNSTORABLE

TYPE, VALUE = "$type", "$value"
# jsonb prints a float this large without a point, and it would come back as an int.
_LARGE_FLOAT = 1e16
# A payload whose JSON lacks this has nothing encrypted, which is quick to tell.
ENCRYPTED = '"encrypted"'
# Sent with `value`, so that a running job can hide what it has read.
revealed = Signal()


@dataclass(frozen=True, slots=True)
class Encrypted:
    """A secret argument as it is stored. It can be passed to `enqueue()` in place of its value."""

    token: str

    def __post_init__(self) -> None:
        if not cipher.TOKEN.fullmatch(self.token):
            raise ValueError("This is not the token of an encrypted value.")

    def reveal(self) -> Any:
        """The value. Raises `CannotDecrypt` if this process lacks its key."""
        value = loads(cipher.decrypt(self.token))
        revealed.send(Encrypted, value=value)
        return value


class _Unfit(Exception):
    """Gathers the path on its way out, so that good payloads pay nothing for it. It never quotes a value."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path = ""


def to_json(value: object, label: str = "value") -> Any:
    try:
        return _convert(value, 0)
    except _Unfit as unfit:
        raise InvalidPayload(f"{label}{unfit.path[:200]} {unfit.cause}") from None


def as_dict(mapping: Mapping[Any, Any], label: str) -> dict[Any, Any]:
    """For keyword arguments and metadata, which may be any mapping that a dict can stand for."""
    if type(mapping) is dict:
        return mapping
    try:
        plain = dict(as_base_type(mapping))
    except WouldLoseData as loss:
        raise InvalidPayload(f"{label} {loss}") from None
    if len(plain) < len(mapping.items()):
        raise InvalidPayload(f"{label} is a {type(mapping).__name__} that repeats a key; convert it yourself")
    return plain


def _convert(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind not in EXACT_TYPES:
        try:
            value = as_base_type(value)
        except WouldLoseData as loss:
            raise _Unfit(str(loss)) from None
        kind = type(value)
    if kind is str:
        if (not value.isascii() or "\0" in value) and UNSTORABLE.search(value):
            raise _Unfit("has a NUL or a lone surrogate, which the database cannot store")
        return value
    if kind is int or kind is bool:
        if value.bit_length() > bounds.INTEGER_BITS:
            raise _Unfit(f"is an integer of more than {bounds.INTEGER_BITS} bits")
        return value
    if value is None:
        return None
    if kind is dict or kind is list or kind is tuple:
        return _convert_container(value, depth + 1)
    if kind is float:
        if not math.isfinite(value):
            raise _Unfit(f"is {value} (NaN and infinity are not JSON)")
        return value if abs(value) < _LARGE_FLOAT else {TYPE: "float", VALUE: repr(value)}
    tag, stored = _tag(value)
    return {TYPE: tag, VALUE: stored}


def _convert_container(value: dict[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> Any:
    if depth > bounds.NESTING:
        raise _Unfit(f"is nested more than {bounds.NESTING} deep, or contains itself")
    key: Any = None
    try:
        if not isinstance(value, dict):
            items = []
            for key, item in enumerate(value):  # noqa: B007
                items.append(_convert(item, depth))
            return items
        mapping = {}
        for key, item in value.items():
            if not isinstance(key, str) and not isinstance(key, Promise):
                raise _Unfit("has a key that is not text, and it would come back as text")
            mapping[_convert(key, depth)] = _convert(item, depth)
    except _Unfit as unfit:
        unfit.path = f"[{key!r:.50}]{unfit.path}"
        raise
    return {TYPE: "dict", VALUE: [list(pair) for pair in mapping.items()]} if TYPE in mapping else mapping


def _tag(value: object) -> tuple[str, Any]:
    if isinstance(value, datetime | time):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return "datetime" if isinstance(value, datetime) else "time", [value.isoformat(), zone, value.fold]
    if isinstance(value, date):
        return "date", value.isoformat()
    if isinstance(value, timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, UUID):
        return "uuid", str(value)
    if isinstance(value, Decimal):
        if value.is_nan():
            raise _Unfit("is NaN, which would not come back equal")
        return "decimal", str(value)
    if isinstance(value, Encrypted):
        return "encrypted", value.token
    if isinstance(value, Promise):
        raise _Unfit("is a lazy string; use str() on it, in the language that you want")
    if isinstance(value, Model):
        raise _Unfit(f"is a model instance ({type(value).__name__}); pass its primary key")
    raise _Unfit(
        f"is a {type(value).__name__}; use JSON types, datetime, date, time, timedelta, UUID or Decimal instead"
    )


def _in_zone(moment: Any, zone: str | None, fold: int) -> Any:
    return moment.replace(fold=fold, tzinfo=ZoneInfo(zone) if zone else moment.tzinfo)


_READERS: dict[str, Callable[[Any], Any]] = {
    "datetime": lambda stored: _in_zone(datetime.fromisoformat(stored[0]), *stored[1:]),
    "time": lambda stored: _in_zone(time.fromisoformat(stored[0]), *stored[1:]),
    "date": date.fromisoformat,
    "timedelta": lambda stored: timedelta(*stored),
    "uuid": UUID,
    "decimal": Decimal,
    "float": float,
    "dict": dict,
    "encrypted": Encrypted,
}


def _untag(mapping: dict[str, Any]) -> Any:
    if TYPE not in mapping:
        return mapping
    try:
        return _READERS[mapping[TYPE]](mapping[VALUE])
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError):
        # Not one of ours: somebody typed it. It stays the plain object that it is.
        return mapping


class PayloadEncoder(json.JSONEncoder):
    def encode(self, o: Any) -> str:
        return super().encode(to_json(o))


class PayloadDecoder(json.JSONDecoder):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, object_hook=_untag)


class InputDecoder(json.JSONDecoder):
    """For what people type, which may look like an encrypted value and is never one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            **options, object_hook=lambda given: given if given.get(TYPE) == "encrypted" else _untag(given)
        )


json_text: Callable[[Any], str] = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), check_circular=False
).encode
loads: Callable[[str], Any] = PayloadDecoder().decode
loads_input: Callable[[str], Any] = InputDecoder().decode
_decode = PayloadDecoder().raw_decode


def loads_stored(text: str) -> Any:
    """Quicker, for JSON from the database, which has nothing around it to check."""
    return _decode(text)[0]


def dumps(value: object, label: str = "value") -> str:
    return json_text(to_json(value, label))


def check_size(text: str, limit: int, label: str) -> None:
    """`limit` is a cluster's MAX_MESSAGE_BYTES."""
    if 0 <= limit < len(text) * 4 and (size := len(text.encode())) > limit:
        raise PayloadTooLarge(f"{label} take {size} bytes, and MAX_MESSAGE_BYTES allows {limit}")
