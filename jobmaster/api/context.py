"""What a running job knows of itself."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID
from zoneinfo import ZoneInfo

from jobmaster.values import payload
from jobmaster.values.attempts import Assignment

if TYPE_CHECKING:
    from jobmaster.models.jobs import JobQuerySet

Progress = dict[str, Any]


class JobContext:
    """Decodes on demand: most jobs never look."""

    __slots__ = ("_assignment", "_metadata", "_on_progress")

    def __init__(self, assignment: Assignment, on_progress: Callable[[Progress], None]) -> None:
        self._assignment = assignment
        self._on_progress = on_progress
        self._metadata: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<JobContext {self.name} {self.job_id}, attempt {self.attempt}>"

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
        self._on_progress(
            {"done": _number(done), "total": None if total is None else _number(total), "message": message}
        )


def _number(value: float | Decimal) -> float:
    if not math.isfinite(value):
        raise ValueError(f"progress must be a finite number, not {value}")
    return int(value) if int(value) == value else float(value)


active_context: ContextVar[JobContext | None] = ContextVar("jobmaster_context", default=None)


def current_context() -> JobContext | None:
    """The context of the job that is running, or None outside a job."""
    return active_context.get()
