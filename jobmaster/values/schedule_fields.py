"""The fields that define a schedule, checked and brought to one form, wherever they come from."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.utils.timezone import is_naive

from jobmaster.cron import parse_zone, split_cron, without_comment
from jobmaster.exceptions import InvalidOption, InvalidPayload, InvalidSchedule
from jobmaster.values import bounds, payload
from jobmaster.values.durations import format_duration, parse_duration, refuse_ambiguous
from jobmaster.values.options import (
    Options,
    clean_job_options,
    clean_tags,
    delays_in_seconds,
    lifetime_seconds,
    refuse_endless_hold,
    timeout_seconds,
    whole_number,
)
from jobmaster.values.priority import Priority
from jobmaster.values.text import clean_name


def one_of(*choices: str) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        choice = "_".join(str(value).lower().replace("-", " ").split())
        if choice not in choices:
            raise ValueError(f"{value!r:.60} is not one of {', '.join(choices)}")
        return choice

    return choose


def _cron(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {type(value).__name__}")
    if interval := split_cron(value).every:
        refuse_ambiguous(interval)
    return without_comment(value).lower()


def _every(value: object) -> str:
    """Text keeps its wording, since a cursor holds only while the text is the same."""
    if not isinstance(value, str):
        return format_duration(parse_duration(value))
    refuse_ambiguous(value)
    return " ".join(value.lower().split())


def _moment(value: object) -> datetime:
    moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
    if not isinstance(moment, datetime) or is_naive(moment):
        raise ValueError(f"{str(value)!r:.60} is not a date and time with a zone")
    if not 1900 < moment.year < 9000:
        raise ValueError(f"is in the year {moment.year}, and must be from 1901 to 8999")
    return moment.astimezone(UTC)


def _container(value: Any, accepted: Any, kind: type) -> Any:
    if not isinstance(value, accepted):
        raise ValueError(f"must be a {kind.__name__}, not {type(value).__name__}")
    return payload.loads(payload.dumps(payload.as_dict(value, "value") if kind is dict else value))


def _metadata(value: object) -> Any:
    return payload.loads(payload.json_text(clean_job_options({"metadata": value})["metadata"]))


def _boolean(value: object) -> bool:
    return one_of("true", "false")(value) == "true"


_LONGEST_EVERY = 100
REQUIRED = object()
# Each field's cleaner, and what it is when left out.
_FIELDS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "name": (partial(clean_name, length=bounds.NAME_LENGTH), REQUIRED),
    "job_name": (partial(clean_name, length=bounds.NAME_LENGTH), REQUIRED),
    "cluster": (partial(clean_name, length=bounds.SHORT_NAME_LENGTH), ""),
    "args": (partial(_container, accepted=list | tuple, kind=list), []),
    "kwargs": (partial(_container, accepted=Mapping, kind=dict), {}),
    "cron": (_cron, ""),
    "match_both_days": (_boolean, False),
    "every": (_every, ""),
    "time_zone": (lambda value: parse_zone(str(value)).key, ""),
    "start_at": (_moment, None),
    "end_at": (_moment, None),
    "misfire": (one_of("skip", "latest", "catch_up"), "latest"),
    "max_catch_up": (partial(whole_number, lowest=0), None),
    "overlap": (one_of("skip", "queue", "allow"), "skip"),
    "singleton_key": (partial(clean_name, length=bounds.KEY_LENGTH), ""),
    "lane": (partial(clean_name, length=bounds.SHORT_NAME_LENGTH), ""),
    "priority": (Priority.parse, None),
    "timeout": (lambda value: timedelta(seconds=timeout_seconds(value)), None),
    "max_retries": (partial(whole_number, lowest=0), None),
    "retry_delay": (delays_in_seconds, None),
    "expires": (lambda value: timedelta(seconds=lifetime_seconds(value)), None),
    "tags": (lambda value: clean_tags(value) or None, None),
    "metadata": (_metadata, {}),
    "monitor": (_boolean, False),
}
DEFINING_FIELDS = tuple(_FIELDS)


def clean_field(name: str, value: Any) -> Any:
    cleaner, default = _FIELDS[name]
    if value is None or (isinstance(value, str) and not value.strip()):
        if default is REQUIRED:
            raise InvalidSchedule("is required", name)
        return default.copy() if isinstance(default, list | dict) else default
    try:
        return cleaner(value)
    except (ValueError, InvalidPayload) as error:
        raise InvalidSchedule(str(error), name) from None


def clean_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: clean_field(name, given.get(name)) for name in _FIELDS}
    # "@every 5m" and "CRON_TZ=..." go to the fields that are for them, so that a stored schedule says each thing once.
    fields["cron"], every, zone = split_cron(fields["cron"])
    for name, value in (("every", every), ("time_zone", zone)):
        if value and fields[name] not in ("", value):
            raise InvalidSchedule(f"is {fields[name]!r}, but cron says {value!r:.60}; give only one of them", name)
        fields[name] = value or fields[name]
    if len(fields["every"]) > _LONGEST_EVERY:
        raise InvalidSchedule(f"can be at most {_LONGEST_EVERY} characters, not {len(fields['every'])}", "every")
    if fields["start_at"] and fields["end_at"] and fields["end_at"] < fields["start_at"]:
        raise InvalidSchedule("is before start_at", "end_at")
    check_timeout(fields, {})
    return fields


def check_timeout(fields: Mapping[str, Any], job_options: Options) -> None:
    own = {"timeout": fields["timeout"].total_seconds()} if fields["timeout"] else {}
    try:
        refuse_endless_hold(job_options | own, has_singleton_key=fields["overlap"] != "allow")
    except InvalidOption as error:
        raise InvalidSchedule(str(error).removeprefix("timeout: "), "timeout") from None
