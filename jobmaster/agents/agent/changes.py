"""At an agent: the changes that a hub may ask for. Each is made under the agent's own rules, in time, and once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, Self
from uuid import UUID

import jobmaster
from jobmaster.agents.protocol import answers, messages, operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.operations import NewJob, NewSignal, Target
from jobmaster.conf import get_settings
from jobmaster.exceptions import InvalidOption, InvalidPayload, InvalidSchedule, InvalidTransition
from jobmaster.models import Job, Schedule
from jobmaster.queries import effects, schedule_effects, schedules, steps
from jobmaster.store.agents import applied_changes
from jobmaster.store.cluster import catalog, clusters, events, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table
from jobmaster.values import payload
from jobmaster.values.ids import new_id
from jobmaster.values.spec import literal

# Makes the change. Returns what it was made to, in words, the job to look at, and what came of it.
_Step = Callable[[], tuple[str, Job | None, str]]


@dataclass(frozen=True)
class Request:
    id: str
    operation: str
    parameters: Any
    payloads: bool
    requested_by: str
    # By this process's monotonic clock, and never later than the hub's own.
    deadline: float

    @classmethod
    def of(cls, asked: messages.Asked, asked_at: float) -> Self:
        about = asked["id"], asked["operation"], asked.get("parameters"), asked["payloads"], asked["requested_by"]
        return cls(*about, deadline=asked_at + asked["seconds_left"])

    def require_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "Its time was up, so it was not carried out.")


def job_type(name: str) -> str:
    return catalog.find_or_assume(name).name


def allows(canonical_name: str) -> bool:
    agent = get_settings().agent
    return not agent.read_only and bool(agent.is_job_type_allowed and agent.is_job_type_allowed(canonical_name))


def apply(request: Request) -> applied_changes.Answer:
    # Before any refusal, which would tell the hub that nothing has happened.
    if (earlier := applied_changes.answer_to(UUID(request.id))) is not None:
        return earlier
    request.require_time()
    given: NewJob | NewSignal | Target = operations.parameters(
        operations.CHANGES[request.operation], request.parameters
    )
    if get_settings().agent.read_only:
        raise Refusal(HTTPStatus.FORBIDDEN, "The agent is READ_ONLY.")
    cluster, step = _plan(request.operation, given) if "id" in given else _plan_enqueue(given)

    def change() -> answers.Changed:
        subject, job, effect = step()
        who = f"{request.requested_by}, at the hub,"
        events.record(cluster, f"{who} asked to {request.operation} {subject}. Done (request {request.id}).")
        # A lock may have been a long time coming.
        request.require_time()
        return {"job": str(job.pk) if job else None, "effect": effect}

    answer = applied_changes.apply(cluster.database, UUID(request.id), request.deadline - time.monotonic(), change)
    if answer.get("effect") != "waits_for_parents":
        return answer
    # Whether a dependant may go on is decided only after the commit.
    job_id = UUID(str(answer["job"]))
    return {**answer, "effect": effects.of("retry", cluster, [job_id])[job_id]}


def _require_allowed(stored_name: str, given: NewJob | NewSignal | Target) -> None:
    name = job_type(stored_name)
    if not allows(name):
        raise Refusal(HTTPStatus.FORBIDDEN, f"The agent's IS_JOB_TYPE_ALLOWED does not allow {name}.")
    if name != given["job_name"]:
        # The hub's rule has judged another name than the one that would run.
        raise Refusal(HTTPStatus.CONFLICT, f"The job's canonical name is {name}, not {given['job_name']}.")


def _plan_enqueue(given: NewJob) -> tuple[ClusterConfig, _Step]:
    _require_allowed(given["job_name"], given)
    spec = catalog.find(given["job_name"])
    cluster = clusters.get(given.get("cluster") or spec.options.get("cluster"))
    try:
        args, kwargs = payload.loads_input(given.get("args", "[]")), payload.loads_input(given.get("kwargs", "{}"))
    except (ValueError, RecursionError):
        raise InvalidPayload("args and kwargs must each be the text of a JSON value") from None
    options: Any = {key: given.get(key) for key in ("run_after", "expires", "lane", "priority")}
    options |= {key: literal(given.get(key)) for key in ("tags", "idempotency_key")}

    def step() -> tuple[str, Job, str]:
        began = new_id()
        job = jobmaster.enqueue(spec.name, args, kwargs, cluster=cluster.name, **options)
        return f"the job {job}", job, effects.of_enqueueing(job, began)

    return cluster, step


def _plan(operation: str, given: NewSignal | Target) -> tuple[ClusterConfig, _Step]:
    found = lookup.get_job(given["id"]) if operation in ("retry", "cancel", "signal") else schedules.by_id(given["id"])
    if found is None:
        raise Refusal(HTTPStatus.NOT_FOUND, f"There is no schedule {given['id']}.")
    cluster = clusters.get(found.cluster)
    return cluster, partial(_operate, cluster, found, operation, given)


def _operate(
    cluster: ClusterConfig, found: Job | Schedule, operation: str, given: NewSignal | Target
) -> tuple[str, Job | None, str]:
    # Locked, it can neither leave this database nor be given another job after the rule has passed it.
    rows: Any = table(type(found), cluster.database)
    row: Job | Schedule | None = rows.select_for_update(no_key=True).filter(pk=found.pk).first()
    if row is None:
        raise InvalidTransition(f"{found} has just been moved or removed.")
    _require_allowed(row.name if isinstance(row, Job) else row.job_name, given)
    if "value" in given and isinstance(row, Job):
        return _signal(row, given), row, "signalled"
    status_before = row.status
    try:
        made = getattr(row, operation)()
    except (InvalidSchedule, InvalidPayload, InvalidOption) as error:
        if get_settings().agent.share_payloads:
            raise
        # These may quote the schedule's stored arguments.
        reason = f"It cannot run as it is stored ({type(error).__name__}). The installation's own admin says why."
        raise Refusal(HTTPStatus.CONFLICT, reason) from None
    if isinstance(row, Job):
        return f"the job {row}", row, effects.of(operation, cluster, [row.pk])[row.pk]
    return f"the schedule {row}", made, schedule_effects.of(operation, status_before, row, made)


def _signal(job: Job, given: NewSignal) -> str:
    """A hub may only answer what the job is asking."""
    try:
        value = payload.loads_input(given["value"])
    except (ValueError, RecursionError):
        raise InvalidPayload("value must be the text of a JSON value") from None
    if steps.awaited_signal(job) != given["name"] or not job.signal(given["name"], value):
        raise InvalidTransition(f"Job {job.pk} does not wait for the signal {given['name']!r}.")
    return f"the job {job} with {given['name']!r}"
