"""The @schedule decorator: a schedule whose definition lives in code."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, TypeVar, Unpack

from jobmaster.api import registry
from jobmaster.api.definitions import JobDefinition
from jobmaster.cron import parse_zone, timing_for
from jobmaster.exceptions import InvalidPayload, InvalidSchedule
from jobmaster.values.durations import Duration
from jobmaster.values.priority import Priority
from jobmaster.values.schedule_fields import check_timeout, clean_fields
from jobmaster.values.spec import JobSpec

Definition = TypeVar("Definition", bound=JobDefinition[Any, Any, Any])


class ScheduleFields(TypedDict, total=False):
    name: str
    cron: str
    match_both_days: bool
    every: Duration
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    cluster: str
    time_zone: str
    start_at: datetime
    end_at: datetime
    misfire: str
    max_catch_up: int
    overlap: str
    singleton_key: str
    lane: str
    priority: Priority | str
    timeout: Duration
    max_retries: int
    retry_delay: Duration | Sequence[Duration]
    expires: Duration
    tags: Sequence[str]
    metadata: Mapping[str, Any]
    monitor: bool


def checked(spec: JobSpec, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The clean fields of a schedule in code, as the registry holds them."""
    declared = clean_fields({"name": spec.name, "job_name": spec.name, **fields})
    try:
        spec.call_form(len(declared["args"]), tuple(declared["kwargs"]))
    except InvalidPayload as error:
        raise InvalidSchedule(str(error), "kwargs") from None
    check_timeout(declared, spec.options)
    timing = {name: declared[name] for name in ("cron", "match_both_days", "every")}
    timing_for(**timing, zone=parse_zone(declared["time_zone"] or "UTC"), anchor=datetime.now(UTC))
    return declared


def schedule(**fields: Unpack[ScheduleFields]) -> Callable[[Definition], Definition]:
    """Run the job below on a schedule. Stack several by giving each a `name`."""
    for unknown in fields.keys() - ScheduleFields.__annotations__.keys():
        raise InvalidSchedule(f"is not a field; use {', '.join(ScheduleFields.__annotations__)}", unknown)

    def declare(definition: Definition) -> Definition:
        if not isinstance(definition, JobDefinition):
            raise InvalidSchedule("@schedule goes above @job")
        declared = checked(definition.spec, fields)
        if registry.schedules.setdefault(declared["name"], declared) != declared:
            raise InvalidSchedule(f"{declared['name']!r} is declared twice; give each schedule its own name", "name")
        return definition

    return declare
