"""The options of a definition or a call, checked and brought to one form.

A definition's clean options are plain JSON, so that workers can publish them.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypedDict
from uuid import UUID

from django.utils.timezone import is_naive

from jobmaster.exceptions import InvalidOption
from jobmaster.values import bounds, payload
from jobmaster.values.durations import Duration, parse_duration
from jobmaster.values.priority import Priority
from jobmaster.values.text import clean_name

Options = dict[str, Any]


class JobOptions(TypedDict, total=False):
    cluster: str | None
    lane: str | None
    priority: Priority | str | None
    timeout: Duration | None
    max_retries: int | None
    retry_delay: Duration | Sequence[Duration] | None
    metadata: Mapping[str, Any] | None
    unique_key: str | None
    concurrency_limit: int | None
    concurrency_key: str | None
    rate_limit: str | None
    rate_key: str | None
    allow_failed_dependencies: bool | None
    on_failure: Callable[..., Any] | str | None


class CallOptions(JobOptions, total=False):
    run_after: datetime | Duration | None
    depends_on: Any


def whole_number(value: object, lowest: int, highest: int = bounds.COUNT) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not lowest <= value <= highest:
        raise ValueError(f"must be a whole number from {lowest} to {highest}, not {value!r:.60}")
    return value


def timeout_seconds(value: object) -> float:
    if not (seconds := parse_duration(value).total_seconds()):
        raise ValueError("must be longer than zero")
    return seconds


def delays_in_seconds(value: object) -> list[float]:
    delays = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(delays) <= bounds.RETRY_DELAYS:
        raise ValueError(f"must list 1 to {bounds.RETRY_DELAYS} durations")
    return [parse_duration(delay).total_seconds() for delay in delays]


_PERIOD_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "week": "w"}


def _rate(value: object) -> list[float]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.{0,30}?)\s*", value.lower()) if isinstance(value, str) else None
    if not match:
        raise ValueError(f'{value!r:.60} is not a rate such as "100/m" or "5/10s"')
    period = _PERIOD_WORDS.get(match[2], match[2])
    return [whole_number(int(match[1]), 1, bounds.RATE), timeout_seconds(f"1{period}" if period.isalpha() else period)]


def _run_after(value: object) -> datetime | timedelta:
    if not isinstance(value, datetime):
        return parse_duration(value, signed=True)
    if is_naive(value):
        raise ValueError("is a naive datetime; give it a time zone")
    if not 1900 < value.year < 9000:
        raise ValueError(f"is in the year {value.year}")
    return value


def _metadata(value: object) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError(f"must be a dict, not {type(value).__name__}")
    return {payload.to_json(key, "metadata"): _metadata_value(key, item) for key, item in value.items()}


def _metadata_value(key: object, value: object) -> Any:
    if not isinstance(key, str) or key == payload.TYPE:
        raise ValueError(f"cannot have the key {key!r:.60}")
    return payload.to_json(value, f"metadata[{key!r:.50}]")


def _job_ids(value: Any) -> list[UUID]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    ids: Iterable[Any] = (getattr(item, "pk", item) for item in items)
    try:
        return list(dict.fromkeys(pk if isinstance(pk, UUID) else UUID(pk.strip()) for pk in ids))
    except (ValueError, AttributeError, TypeError):
        raise ValueError("must be jobs or their ids") from None


def _job_name(value: object) -> str:
    if not isinstance(value, str) and not hasattr(value, "enqueue"):
        raise ValueError("must be a function decorated with @job, or a job's name")
    return clean_name(getattr(value, "name", value), bounds.NAME_LENGTH)


_short_name = partial(clean_name, length=bounds.SHORT_NAME_LENGTH)
_key = partial(clean_name, length=bounds.KEY_LENGTH)
_JOB_CLEANERS: dict[str, Callable[[Any], Any]] = {
    "cluster": _short_name,
    "lane": _short_name,
    "priority": lambda value: Priority.parse(value).value,
    "timeout": timeout_seconds,
    "max_retries": partial(whole_number, lowest=0),
    "retry_delay": delays_in_seconds,
    "metadata": _metadata,
    "unique_key": _key,
    "concurrency_limit": partial(whole_number, lowest=1),
    "concurrency_key": _key,
    "rate_limit": _rate,
    "rate_key": _key,
    "allow_failed_dependencies": bool,
    "on_failure": _job_name,
}
_CALL_CLEANERS = _JOB_CLEANERS | {"run_after": _run_after, "depends_on": _job_ids}


def _clean(given: Mapping[str, object], cleaners: Mapping[str, Callable[[Any], Any]]) -> Options:
    options = {}
    for name, value in given.items():
        if name not in cleaners:
            raise InvalidOption(f"{name} is not an option here; the options are {', '.join(cleaners)}")
        try:
            if value is not None:
                options[name] = cleaners[name](value)
        except ValueError as error:
            raise InvalidOption(f"{name}: {error}") from None
    return options


def clean_job_options(given: Mapping[str, object]) -> Options:
    return _clean(given, _JOB_CLEANERS)


def clean_call_options(given: Mapping[str, object]) -> Options:
    return _clean(given, _CALL_CLEANERS)


def merge(farther: Options, nearer: Options) -> Options:
    merged = farther | nearer
    if "metadata" in farther and "metadata" in nearer:
        merged["metadata"] = farther["metadata"] | nearer["metadata"]
    return merged
