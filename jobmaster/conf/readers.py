"""Readers for single settings. Each takes a Python value or a variable's text, and raises ValueError with the cause."""

from collections.abc import Callable
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from django.utils.module_loading import import_string
from environ import Env

from jobmaster.cron import parse_zone
from jobmaster.exceptions import InvalidSchedule
from jobmaster.values import bounds
from jobmaster.values.durations import format_duration, parse_duration
from jobmaster.values.options import whole_number
from jobmaster.values.priority import Priority
from jobmaster.values.text import clean_name

T = TypeVar("T")
Reader = Callable[[Any], T]
_FALSE_WORDS = ("false", "off", "no", "n", "0")


def optional(read: Reader[T]) -> Reader[T | None]:
    def read_optional(value: Any) -> T | None:
        unset = value is None or (isinstance(value, str) and value.strip().lower() in ("", "none", "null"))
        return None if unset else read(value)

    return read_optional


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in (*Env.BOOLEAN_TRUE_STRINGS, *_FALSE_WORDS):
        raise ValueError(f"must be true or false, not {value!r:.60}")
    return word not in _FALSE_WORDS


def integer(lowest: int, highest: int = bounds.COUNT) -> Reader[int]:
    def read(value: Any) -> int:
        digits = isinstance(value, str) and value.strip().removeprefix("-").isdecimal()
        return whole_number(Env.parse_value(value, int) if digits else value, lowest, highest)

    return read


def duration(shortest: str = "1ms", longest: str | None = None) -> Reader[timedelta]:
    def read(value: Any) -> timedelta:
        length = parse_duration(value)
        if length < parse_duration(shortest):
            raise ValueError(f"must be at least {shortest}, not {format_duration(length)}")
        if longest and length > parse_duration(longest):
            raise ValueError(f"must be at most {longest}, not {format_duration(length)}")
        return length

    return read


def retention(value: Any) -> timedelta | None:
    return duration("10m")(value) if parse_duration(value, signed=True) > timedelta(0) else None


def message_bytes(value: Any) -> int:
    if not (size := integer(-1, 2**31 - 1)(value)):
        raise ValueError("must be a number of bytes, or -1 for no limit")
    return size


def text(value: Any) -> str:
    # The value may be a token, so the error does not quote it.
    if not isinstance(value, str) and not hasattr(value, "__fspath__"):
        raise ValueError(f"must be text, not {type(value).__name__}")
    return str(value).strip()


def name(value: Any) -> str:
    return clean_name(value, bounds.SHORT_NAME_LENGTH)


def zone(value: Any) -> str:
    try:
        return parse_zone(str(value)).key
    except InvalidSchedule as error:
        raise ValueError(error.cause) from None


def mode(value: Any) -> str:
    word = str(value).strip().lower()
    if word not in ("active", "archived"):
        hint = "; a cluster migrates when it has a MIGRATE_TO" if word == "migrating" else ""
        raise ValueError(f'must be "active" or "archived", not {value!r:.60}{hint}')
    return word


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    def read_list(value: Any) -> tuple[T, ...]:
        items = Env.parse_value(value.strip(), list) if isinstance(value, str) else value
        if not isinstance(items, list | tuple | set):
            raise ValueError(f"must be a list, not {type(value).__name__}")
        return tuple(read(item) for item in items)

    return read_list


def disabled_priorities(value: Any) -> tuple[Priority, ...]:
    priorities = list_of(Priority.parse)(value)
    if Priority.MEDIUM in priorities:
        raise ValueError("medium is the default priority, and cannot be disabled")
    return priorities


class DottedCallable:
    """A callable named by its path. It is imported when first needed, since its module may import models."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._target: Callable[..., Any] | None = None

    def resolve(self) -> Callable[..., Any]:
        if self._target is None:
            target = import_string(self.path)
            if not callable(target):
                raise ImportError(f"{self.path} is not callable")
            self._target = target
        return self._target

    def __call__(self, *args: Any) -> Any:
        return self.resolve()(*args)


def function(value: Any) -> Callable[..., Any]:
    if isinstance(value, str):
        return DottedCallable(value.strip())
    if not callable(value):
        raise ValueError(f"must be a callable or its dotted path, not {type(value).__name__}")
    return value  # type: ignore[no-any-return]


def name_rule(value: Any) -> Callable[[str], bool]:
    """A callable, its dotted path, or a list of patterns. Text with a comma or a wildcard is such a list."""
    if callable(value) or (isinstance(value, str) and not set(value) & set(",*?[")):
        return function(value)
    patterns = list_of(text)(value)
    return lambda job_name: any(fnmatchcase(job_name, pattern) for pattern in patterns)
