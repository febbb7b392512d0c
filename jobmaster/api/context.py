"""What a running job knows of itself."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload
from uuid import UUID
from zoneinfo import ZoneInfo

from asgiref.sync import sync_to_async

from jobmaster.exceptions import InvalidStep
from jobmaster.values import payload
from jobmaster.values.attempts import Assignment
from jobmaster.values.durations import Duration

if TYPE_CHECKING:
    from jobmaster.models.job_queryset import JobQuerySet
    from jobmaster.models.jobs import Job
    from jobmaster.worker.runner.attempt import Attempt

Progress = dict[str, Any]
Params = ParamSpec("Params")
Value = TypeVar("Value")
State = dict[str, Any]


class JobContext:
    """Decodes on demand: most jobs never look."""

    __slots__ = ("_attempt", "_metadata")

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self._metadata: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<JobContext {self.name} {self.job_id}, attempt {self.attempt}>"

    @property
    def _assignment(self) -> Assignment:
        return self._attempt.job

    @property
    def job_id(self) -> UUID:
        return UUID(self._assignment.id)

    @property
    def name(self) -> str:
        return self._assignment.name

    @property
    def attempt(self) -> int:
        return self._assignment.attempt

    @property
    def is_last_attempt(self) -> bool:
        return self._assignment.is_last_attempt

    @property
    def scheduled_for(self) -> datetime | None:
        moment = self._assignment.scheduled_for
        if moment is None:
            return None
        return datetime.fromtimestamp(moment, ZoneInfo(self._assignment.scheduled_zone or "UTC"))

    @property
    def metadata(self) -> dict[str, Any]:
        if self._metadata is None:
            self._metadata = payload.loads(self._assignment.metadata)
        return self._metadata

    @property
    def dependencies(self) -> "JobQuerySet":
        from jobmaster.store.cluster.lookup import dependencies_of

        return dependencies_of(self.job_id)

    def progress(self, done: float | Decimal, total: float | Decimal | None = None, message: str = "") -> None:
        """Show how far the job has come. Cheap enough to call for every item."""
        self._attempt.report_progress(
            {"done": _number(done), "total": None if total is None else _number(total), "message": message}
        )

    def step(self, name: str, func: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs) -> Value:
        """Call `func` and store its value. Later runs of this job get that value, and do not call it."""
        return self._attempt.stretch.step(name, _call_of(func, args, kwargs))

    def atomic_step(
        self, name: str, func: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Value:
        """A step whose writes to the job's database commit with its record, and so take effect exactly once."""
        return self._attempt.stretch.atomic_step(name, _call_of(func, args, kwargs))

    def sleep(self, name: str, /, duration: Duration | datetime) -> None:
        """Suspend the job for so long, or until then. It holds no process meanwhile."""
        self._attempt.stretch.sleep(name, duration)

    def receive(self, name: str, /, timeout: Duration | datetime | None = None) -> Any:
        """Suspend the job until `job.signal(name, value)`, and return the value, or raise `ReceiveTimeout`."""
        return self._attempt.stretch.receive(name, timeout)

    def join(self, name: str, /, jobs: "Iterable[Job | UUID | str]") -> "list[Job]":
        """Suspend the job until these have finished, however they end, and return them in the order given."""
        return self._attempt.stretch.join(name, jobs)

    def iterate(self, name: str, /, items: Iterable[Value], *, state: State | None = None) -> Iterator[Value]:
        """Go through a queryset or a sequence from where an earlier run left off. `state` is kept with the cursor."""
        return iter(self._attempt.stretch.iterate(name, items, state))

    @overload
    async def astep(
        self, name: str, func: Callable[Params, Awaitable[Value]], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Value: ...

    @overload
    async def astep(
        self, name: str, func: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Value: ...

    async def astep(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`func` may be async. If it is not, it runs on a thread."""
        return await self._attempt.stretch.astep(name, _call_of(func, args, kwargs))

    async def aatomic_step(
        self, name: str, func: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Value:
        """`func` is sync, since a transaction cannot span an await."""
        return await sync_to_async(self._attempt.stretch.atomic_step)(name, _call_of(func, args, kwargs))

    async def asleep(self, name: str, /, duration: Duration | datetime) -> None:
        await sync_to_async(self._attempt.stretch.sleep)(name, duration)

    async def areceive(self, name: str, /, timeout: Duration | datetime | None = None) -> Any:
        return await sync_to_async(self._attempt.stretch.receive)(name, timeout)

    async def ajoin(self, name: str, /, jobs: "Iterable[Job | UUID | str]") -> "list[Job]":
        return await sync_to_async(self._attempt.stretch.join)(name, jobs)

    async def aiterate(
        self, name: str, /, items: Iterable[Value], *, state: State | None = None
    ) -> AsyncIterator[Value]:
        async for item in await sync_to_async(self._attempt.stretch.iterate)(name, items, state):
            yield item


def _call_of(func: Callable[..., Value], args: Any, kwargs: Any) -> Callable[[], Value]:
    # Not a TypeError, which earns retries: the job has probably made the call itself, and would make it again.
    if not callable(func):
        raise InvalidStep(
            "A step takes a name, a function and its arguments, as in step('charge', charge, order_id). "
            f"In place of the function it was given a value of type {type(func).__name__}."
        )
    return partial(func, *args, **kwargs)


def _number(value: float | Decimal) -> float:
    if not math.isfinite(value):
        raise ValueError(f"progress must be a finite number, not {value}")
    return int(value) if int(value) == value else float(value)


active_context: ContextVar[JobContext | None] = ContextVar("jobmaster_context", default=None)


def current_context() -> JobContext | None:
    """The context of the job that is running, or None outside a job."""
    return active_context.get()
