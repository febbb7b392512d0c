"""What a hub may ask: each operation with its parameters and its answer."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar, final

from msgspec import Meta

from jobmaster.agents.protocol import answers, wire
from jobmaster.agents.protocol.messages import Seconds, ShortName
from jobmaster.models import Job
from jobmaster.monitoring.health import Health
from jobmaster.queries.logs import LEVELS
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.queries.schedules import STATUSES
from jobmaster.store.limits import keys
from jobmaster.values import bounds
from jobmaster.values.priority import Priority

Given = TypeVar("Given")
Answer = TypeVar("Answer")

_Name = Annotated[str, wire.name(bounds.NAME_LENGTH)]


class Nothing(TypedDict): ...


class ById(TypedDict):
    id: wire.Id


class InCluster(TypedDict, total=False):
    cluster: ShortName


class _Page(InCluster, total=False):
    search: _Name
    take: Annotated[int, Meta(ge=1, le=MOST_TAKEN)]
    cursor: Annotated[str, wire.name(2000)]


class InPeriod(InCluster, total=False):
    since: wire.Moment
    until: wire.Moment


class WhichJobs(_Page, InPeriod, total=False):
    status: Annotated[str, wire.one_of(*Job.Status.values)]
    lane: ShortName
    name: _Name
    priority: Annotated[int, Meta(ge=min(Priority.values), le=max(Priority.values))]
    schedule: wire.Id
    worker: wire.Id
    tag: Annotated[str, wire.name(bounds.KEY_LENGTH)]
    cause: _Name
    # A kind of limit, and a job that has the key.
    limit_kind: Annotated[str, wire.one_of(*keys.KINDS)]
    limit_job: wire.Id


class WhichErrors(InPeriod, total=False):
    thorough: bool


class WhichLogs(_Page, InPeriod, total=False):
    of: Annotated[str, wire.one_of("jobs")]
    level: Annotated[str, wire.one_of(*LEVELS)]


class WhichSchedules(_Page, total=False):
    status: Annotated[str, wire.one_of(*STATUSES)]


@final
class Target(ById):
    # The job type that the hub's rule has passed. The agent checks that it is the true one.
    job_name: _Name


@final
class NewSignal(ById):
    job_name: _Name
    name: _Name
    value: wire.ExactText


@final
class NewJob(InCluster):
    """No option here can name another job, as on_failure and depends_on would."""

    job_name: _Name
    args: NotRequired[wire.ExactText]
    kwargs: NotRequired[wire.ExactText]
    run_after: NotRequired[Seconds]
    expires: NotRequired[Seconds]
    tags: NotRequired[list[Annotated[str, wire.name(bounds.KEY_LENGTH)]]]
    idempotency_key: NotRequired[Annotated[str, wire.name(bounds.KEY_LENGTH)]]
    lane: NotRequired[ShortName]
    priority: NotRequired[Annotated[str, wire.name(30)]]


@dataclass(frozen=True)
class Read(Generic[Given, Answer]):
    name: str
    given: type[Given]
    answer: type[Answer]


OVERVIEW = Read("overview", InCluster, answers.Overview)
HEALTH = Read("health", InCluster, Health)
WORKERS = Read("workers", InCluster, answers.Workers)
LIST_JOBS = Read("list_jobs", WhichJobs, answers.Jobs)
SHOW_JOB = Read("show_job", ById, answers.RuledJobDetail)
LIST_SCHEDULES = Read("list_schedules", WhichSchedules, answers.Schedules)
SHOW_SCHEDULE = Read("show_schedule", ById, answers.RuledScheduleDetail)
LIST_JOB_TYPES = Read("list_job_types", Nothing, answers.JobTypes)
LIST_ERRORS = Read("list_errors", WhichErrors, answers.ErrorGroups)
LIST_LIMITS = Read("list_limits", InCluster, answers.FullLimits)
LIST_LOGS = Read("list_logs", WhichLogs, answers.Logs)

READS: dict[str, Read[Any, Any]] = {
    read.name: read
    for read in (
        *(OVERVIEW, HEALTH, WORKERS, LIST_JOBS, SHOW_JOB, LIST_SCHEDULES, SHOW_SCHEDULE, LIST_JOB_TYPES),
        *(LIST_ERRORS, LIST_LIMITS, LIST_LOGS),
    )
}
CHANGES: dict[str, type[NewJob | NewSignal | Target]] = {
    "signal": NewSignal,
    "enqueue": NewJob,
    **dict.fromkeys(("retry", "cancel", "pause", "resume", "trigger"), Target),
}


def parameters(kind: type[Given], value: object) -> Given:
    """An unknown one is refused, since the operation would not be the one that was meant."""
    known = wire.fields_of(kind)  # type: ignore[arg-type]
    if isinstance(value, dict) and value.keys() - known.keys():
        raise wire.InvalidMessage(f"may only have the keys: {', '.join(known)}")
    return wire.checked(kind, value)
