"""A value of a subclass comes back as its base type. That is allowed only where nothing is lost by it."""

import copy
import functools
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django.utils import functional
from django.utils.datastructures import MultiValueDict

# For each base type, a copy that no method of the subclass can colour. A datetime is a date, so it comes first.
_COPIERS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: lambda value: dict(value.items()),
    list: list,
    tuple: tuple,
    datetime: lambda value: datetime.combine(value, datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold),
    timedelta: lambda value: timedelta(value.days, value.seconds, value.microseconds),
    UUID: lambda value: UUID(int=value.int),
    Decimal: Decimal,
}
EXACT_TYPES = frozenset({*_COPIERS, bool, type(None)})
# Their attributes say where they came from or how to show them, and their libraries leave those out of JSON too.
_HARMLESS = {
    "django.forms.utils.ErrorDict",
    "django.forms.utils.ErrorList",
    "rest_framework.exceptions.ErrorDetail",
    "rest_framework.relations.Hyperlink",
    "rest_framework.utils.serializer_helpers.ReturnDict",
    "rest_framework.utils.serializer_helpers.ReturnList",
}


class WouldLoseData(Exception):
    """Its text continues a sentence about the value, and never quotes it."""


def as_base_type(value: Any) -> Any:
    """Whatever has none of the base types comes back as it is."""
    base = next((base for base in _COPIERS if isinstance(value, base)), None)
    if base is None:
        return value
    if isinstance(value, functional.LazyObject):
        # It only poses as its type. A copy of it is a copy of what it wraps.
        return as_base_type(copy.copy(value))
    name = type(value).__name__
    if isinstance(value, MultiValueDict):
        raise WouldLoseData(
            f"is a {name}, which would keep one value for each key; pass dict(its.lists()) or its.dict()"
        )
    plain = _COPIERS[base](value)
    if isinstance(value, Enum) or any(
        f"{kind.__module__}.{kind.__name__}" in _HARMLESS for kind in type(value).__mro__
    ):
        return plain
    if attributes := _attributes(value, base):
        loss = f"without its attribute {attributes[0]!r:.50}"
    elif _differs(value, plain):
        loss = "that is not equal to it"
    else:
        return plain
    raise WouldLoseData(f"is a {name}, which would come back as a {base.__name__} {loss}; convert it yourself")


def _attributes(value: Any, base: type) -> list[str]:
    """The names of what it holds beside its contents."""
    state = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, {})
    # A dict may serve as its own __dict__, to offer its keys as attributes.
    names = [*(own or ()), *slots] if getattr(value, "__dict__", None) is not value else list(slots)
    caches = (functools.cached_property, functional.cached_property)
    return [
        name
        for name in names
        if name not in (*getattr(base, "__slots__", ()), "__orig_class__")
        and not isinstance(getattr(type(value), name, None), caches)
    ]


def _differs(value: Any, plain: Any) -> bool:
    if isinstance(plain, tuple) and getattr(type(value), "n_fields", 0) > len(plain):
        # Such as a struct_time, whose zone is not among its items.
        return True
    # NaN equals nothing, and has a refusal of its own.
    is_nan = isinstance(plain, float | Decimal) and Decimal(plain).is_nan()
    return not (is_nan or value == plain)
