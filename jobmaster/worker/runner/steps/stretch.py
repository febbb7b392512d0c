"""A run of a job from its top until it ends or is suspended. An attempt makes this at its first step."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import UUID

from jobmaster.models import Job
from jobmaster.values.attempts import Ending, Outcome
from jobmaster.values.durations import Duration
from jobmaster.worker.runner.steps import calls, waits
from jobmaster.worker.runner.steps.iteration import Iteration
from jobmaster.worker.runner.steps.journal import Journal

if TYPE_CHECKING:
    from jobmaster.worker.runner.attempt import Attempt

Value = TypeVar("Value")


class Stretch:
    def __init__(self, attempt: "Attempt") -> None:
        self._journal = Journal(attempt)

    def step(self, name: str, call: Callable[[], Value]) -> Value:
        return cast(Value, calls.step(self._journal, name, call))

    async def astep(self, name: str, call: Callable[[], Any]) -> Any:
        return await calls.astep(self._journal, name, call)

    def atomic_step(self, name: str, call: Callable[[], Value]) -> Value:
        return cast(Value, calls.atomic_step(self._journal, name, call))

    def sleep(self, name: str, duration: Duration | datetime) -> None:
        waits.sleep(self._journal, name, duration)

    def receive(self, name: str, timeout: Duration | datetime | None) -> Any:
        return waits.receive(self._journal, name, timeout)

    def join(self, name: str, jobs: Iterable[Job | UUID | str]) -> list[Job]:
        return waits.join(self._journal, name, jobs)

    def iterate(self, name: str, items: object, state: dict[str, Any] | None) -> Iteration:
        return Iteration(self._journal, name, items, state)

    @property
    def has_cursors(self) -> bool:
        return bool(self._journal.cursors)

    def close(self) -> None:
        self._journal.close()

    @property
    def outcome(self) -> Outcome | None:
        """If it has been suspended."""
        suspension = self._journal.suspension
        return Outcome(Ending.SUSPENDED, suspension.step) if suspension else None
