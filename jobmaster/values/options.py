"""The options of a definition or a call, checked and brought to one form.

`JobOptions` and `CallOptions` are the one table of them: it types the keywords, checks them and fills a job's columns.
A definition's clean options are plain JSON, so that workers can publish them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict, get_type_hints
from uuid import UUID

from django.utils.timezone import is_naive

from jobmaster.exceptions import InvalidOption
from jobmaster.values import bounds, payload
from jobmaster.values.durations import LONGEST, Duration, format_duration, parse_duration
from jobmaster.values.priority import Priority
from jobmaster.values.text import clean_name

Options = dict[str, Any]


# A timeout of "never" is stored as the longest duration there is.
NEVER = LONGEST.total_seconds()
STOP_GRACE = timedelta(seconds=1)


def whole_number(value: object, lowest: int, highest: int = bounds.COUNT) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not lowest <= value <= highest:
        raise ValueError(f"must be a whole number from {lowest} to {highest}, not {value!r:.60}")
    return value


def timeout_seconds(value: object) -> float:
    return NEVER if isinstance(value, str) and value.strip().lower() == "never" else _positive_seconds(value)


def format_timeout(timeout: timedelta) -> str:
    """Text that `timeout_seconds` reads back."""
    return "never" if timeout.total_seconds() == NEVER else format_duration(timeout)


def refuse_endless_hold(options: Options, *, has_singleton_key: bool = False) -> None:
    """If a job's worker vanishes, only its timeout says when the slot or the key that it held is free again."""
    if options.get("timeout") == NEVER and (has_singleton_key or options.get("concurrency_limit")):
        held, way_out = (
            ("a schedule's singleton key", 'set overlap="allow"')
            if has_singleton_key
            else ("a concurrency_limit", "drop the limit")
        )
        raise InvalidOption(
            f'timeout: cannot be "never" with {held}, which a job on a lost worker would hold for ever; '
            f'give a long timeout, such as "24h", or {way_out}'
        )


def _seconds(value: object) -> float:
    return parse_duration(value).total_seconds()


def _positive_seconds(value: object) -> float:
    if not (seconds := _seconds(value)):
        raise ValueError("must be longer than zero")
    return seconds


def delays_in_seconds(value: object) -> list[float]:
    delays = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(delays) <= bounds.RETRY_DELAYS:
        raise ValueError(f"must list 1 to {bounds.RETRY_DELAYS} durations")
    return [_seconds(delay) for delay in delays]


def _rate(value: object) -> list[float]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.{0,30}?)\s*", value) if isinstance(value, str) else None
    if not match:
        raise ValueError(f'{value!r:.60} is not a rate such as "100/m" or "5/10s"')
    period = match[2]
    return [
        whole_number(int(match[1]), 1, bounds.RATE),
        _positive_seconds(f"1{period}" if period.isalpha() else period),
    ]


def clean_moment(value: datetime) -> datetime:
    if is_naive(value):
        raise ValueError("is a naive datetime; give it a time zone")
    if not 1900 < value.year < 9000:
        raise ValueError(f"is in the year {value.year}")
    return value


def _run_after(value: object) -> datetime | timedelta:
    """A delay that was worked out, as `deadline - now`, may well be below zero. One that is typed so is a slip."""
    return (
        clean_moment(value) if isinstance(value, datetime) else parse_duration(value, signed=not isinstance(value, str))
    )


def _expires(value: object) -> datetime | float:
    return clean_moment(value) if isinstance(value, datetime) else _positive_seconds(value)


def lifetime_seconds(value: object) -> float:
    if isinstance(value, datetime):
        raise ValueError('must be a duration here, such as "10m"; only a call can give a datetime')
    return _positive_seconds(value)


def _metadata(value: object) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError(f"must be a dict, not {type(value).__name__}")
    return {
        payload.to_json(key, "metadata"): _metadata_value(key, item)
        for key, item in payload.as_dict(value, "metadata").items()
    }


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


def clean_tags(value: object) -> list[str]:
    tags = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    tags = list(dict.fromkeys(map(_key, tags if isinstance(tags, list | tuple) else [tags])))
    if len(tags) > bounds.TAGS:
        raise ValueError(f"a job can have at most {bounds.TAGS}, not {len(tags)}")
    return tags


class Option(NamedTuple):
    clean: Callable[[Any], Any]
    # From its name and clean value to a job's columns.
    columns: Callable[[str, Any], dict[str, Any]] = lambda name, value: {name: value}
    # A template, which each call's arguments fill.
    is_key: bool = False


def _no_columns(name: str, value: Any) -> dict[str, Any]:
    return {}


def _as_duration(name: str, seconds: float) -> dict[str, Any]:
    return {name: timedelta(seconds=seconds)}


def _as_json(name: str, value: Any) -> dict[str, Any]:
    return {name: payload.json_text(value)}


def _as_rate(name: str, rate: list[float]) -> dict[str, Any]:
    return {name: rate[0]} | _as_duration("rate_period", rate[1])


class _CommonOptions(TypedDict, total=False):
    cluster: Annotated[str | None, Option(_short_name, _no_columns)]
    lane: Annotated[str | None, Option(_short_name)]
    priority: Annotated[Priority | str | None, Option(lambda value: Priority.parse(value).value)]
    timeout: Annotated[Duration | None, Option(timeout_seconds, _as_duration)]
    stop_grace: Annotated[Duration | None, Option(_seconds, _as_duration)]
    max_retries: Annotated[int | None, Option(partial(whole_number, lowest=0))]
    retry_delay: Annotated[Duration | Sequence[Duration] | None, Option(delays_in_seconds, _as_json)]
    metadata: Annotated[Mapping[str, Any] | None, Option(_metadata, _as_json)]
    unique_key: Annotated[str | None, Option(_key, lambda *_: {"absorbs_duplicates": True}, is_key=True)]
    idempotency_key: Annotated[str | None, Option(_key, _no_columns, is_key=True)]
    concurrency_limit: Annotated[int | None, Option(partial(whole_number, lowest=1))]
    concurrency_key: Annotated[str | None, Option(_key, _no_columns, is_key=True)]
    rate_limit: Annotated[str | None, Option(_rate, _as_rate)]
    rate_key: Annotated[str | None, Option(_key, _no_columns, is_key=True)]
    fair_key: Annotated[str | None, Option(_key, _no_columns, is_key=True)]
    tags: Annotated[Collection[str] | None, Option(clean_tags, _no_columns)]
    allow_failed_dependencies: Annotated[bool | None, Option(bool)]
    on_failure: Annotated[Callable[..., Any] | str | None, Option(_job_name)]


class JobOptions(_CommonOptions, total=False):
    expires: Annotated[Duration | None, Option(lifetime_seconds, _no_columns)]


class CallOptions(_CommonOptions, total=False):
    expires: Annotated[datetime | Duration | None, Option(_expires, _no_columns)]
    run_after: Annotated[datetime | Duration | None, Option(_run_after)]
    depends_on: Annotated[Any, Option(_job_ids, _no_columns)]


def _table(kind: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(kind, include_extras=True).items()}


_JOB_OPTIONS, _CALL_OPTIONS = _table(JobOptions), _table(CallOptions)
# No project gives these. An integration adds them to options that are clean already.
_WITH_COLUMNS = _CALL_OPTIONS | dict.fromkeys(("reference", "envelope", "on_abort"), Option(str))
KEY_OPTIONS = tuple(name for name, option in _CALL_OPTIONS.items() if option.is_key)


def templates_in(options: Options) -> list[tuple[str, str]]:
    """Each text that a call's arguments fill, after the name of its option."""
    keys = [(name, options[name]) for name in KEY_OPTIONS if name in options]
    return keys + [("tags", tag) for tag in options.get("tags", ())]


def for_every_occasion(options: Options) -> Options:
    """For an occurrence or a failure handler, which is never a duplicate of another."""
    return {name: value for name, value in options.items() if name not in ("unique_key", "idempotency_key")}


def _clean(given: Mapping[str, object], known: Mapping[str, Option]) -> Options:
    options = {}
    for name, value in given.items():
        if name not in known:
            raise InvalidOption(f"{name} is not an option here; the options are {', '.join(known)}")
        try:
            if value is not None:
                options[name] = known[name].clean(value)
        except ValueError as error:
            raise InvalidOption(f"{name}: {error}") from None
    return options


def clean_job_options(given: Mapping[str, object]) -> Options:
    return _clean(given, _JOB_OPTIONS)


def clean_call_options(given: Mapping[str, object]) -> Options:
    return _clean(given, _CALL_OPTIONS)


def columns_of(options: Options) -> dict[str, Any]:
    """One that only a newer worker knows, and has published, is left out."""
    columns: dict[str, Any] = {}
    for name, value in options.items():
        if option := _WITH_COLUMNS.get(name):
            columns |= option.columns(name, value)
    return columns


def merge(farther: Options, nearer: Options) -> Options:
    merged = farther | nearer
    if "metadata" in farther and "metadata" in nearer:
        merged["metadata"] = farther["metadata"] | nearer["metadata"]
    if "tags" in farther and "tags" in nearer:
        merged |= clean_job_options({"tags": farther["tags"] + nearer["tags"]})
    return merged
