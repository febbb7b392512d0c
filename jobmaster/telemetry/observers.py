"""The libraries that watch jobs. Each is served by a module in `integrations`, imported only if the project uses it."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast
from uuid import UUID

from jobmaster.values.attempts import Assignment, Outcome

logger = logging.getLogger("jobmaster")

# The headers that carry a trace from an enqueuer to its job.
Headers = dict[str, str]
# Baggage comes from whoever calls the site, and would be stored with every job.
_LONGEST_HEADER = 2048


class Conclusion(NamedTuple):
    outcome: Outcome
    # What `job_finished` calls it: succeeded, retried, failed, snoozed, suspended or interrupted.
    word: str
    exception: BaseException | None = None

    @property
    def is_failure(self) -> bool:
        return self.word in ("retried", "failed")


class Observer(Protocol):
    NAME: str

    def activate(self) -> bool:
        """Whether the project has set the library up. If so, it is made to mask secrets."""

    def enqueueing(self, name: str, lane: str, headers: Headers, ids: list[UUID]) -> AbstractContextManager[None]:
        """It fills `headers` on entry. By a clean exit `ids` are those of the jobs."""

    def begin(self, job: Assignment) -> Callable[[Conclusion], None]:
        """Make the rest of this context the attempt's. What it returns may be called from a copy of the context."""

    def step(self, name: str, kind: str, *, is_current: bool) -> AbstractContextManager[None]:
        """Around a step that is not stored yet. What a loop's body does is not inside its step, so is not `current`."""

    def failed_here(self, job: Assignment, conclusion: Conclusion) -> None:
        """The job has raised, and this is its context."""

    def failed_elsewhere(self, job: Assignment, conclusion: Conclusion) -> None:
        """The attempt's own process could not say so. The context is a throwaway."""

    def troubled(self, message: str, error: Exception | None) -> None:
        """Jobmaster's own work has failed, and will be tried again."""

    def hide_request_body(self) -> None:
        """That of the request which is being served may hold a job's arguments."""

    def untrace(self) -> None:
        """For the rest of this context."""

    def after_fork(self) -> None: ...
    def flush(self, seconds: float) -> None: ...


def active() -> Sequence[Observer]:
    """Asked anew each time, since a project may set a library up late, as after the fork."""
    if "sentry_sdk" not in sys.modules and "opentelemetry.trace" not in sys.modules:
        return ()
    loaded = (("sentry_sdk", "sentry"), ("opentelemetry.trace", "opentelemetry"))
    found = (_load(name) for library, name in loaded if library in sys.modules)
    return [observer for observer in found if observer and observer.activate()]


@cache
def _load(name: str) -> Observer | None:
    """None for a version of the library that lacks what is needed, or a test's mock of it."""
    with harmless():
        return cast(Observer, import_module(f"jobmaster.integrations.{name}.observer"))
    return None


@contextmanager
def harmless() -> Iterator[None]:
    """A fault in watching must not change what becomes of a job."""
    try:
        yield
    except Exception:
        logger.warning("Telemetry failed, and was passed over.", exc_info=True)


def untrace() -> None:
    """The rest of this context is jobmaster's own work, and gives no span or breadcrumb."""
    for observer in active():
        with harmless():
            observer.untrace()


def hide_request_body() -> None:
    for observer in active():
        with harmless():
            observer.hide_request_body()


@contextmanager
def enqueueing(observers: Sequence[Observer], columns: dict[str, Any]) -> Iterator[list[UUID]]:
    """Adds the trace to the columns of new jobs. The caller adds their ids to the list that it yields."""
    ids: list[UUID] = []
    traces = {}
    with ExitStack() as spans:
        for observer in observers:
            headers: Headers = {}
            with harmless():
                spans.enter_context(observer.enqueueing(columns["name"], columns["lane"], headers, ids))
            if kept := {key: value for key, value in headers.items() if len(value) <= _LONGEST_HEADER}:
                traces[observer.NAME] = kept
        if traces:
            columns["telemetry"] = json.dumps(traces)
        yield ids


def carried(job: Assignment, key: str) -> dict[str, Any]:
    """An observer's headers, under its name, or what an occurrence knows of its schedule, under "monitor"."""
    return dict(json.loads(job.telemetry or "{}").get(key, {}))


def span_attributes(name: str, lane: str, operation: str) -> dict[str, Any]:
    """By OpenTelemetry's messaging conventions, which Sentry shares."""
    return {
        "messaging.system": "jobmaster",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": lane,
        "jobmaster.job.name": name,
    }


def id_attributes(ids: Sequence[UUID]) -> dict[str, Any]:
    return {"messaging.message.id": str(ids[0])} if len(ids) == 1 else {"messaging.batch.message_count": len(ids)}


def attempt_attributes(job: Assignment, operation: str = "process") -> dict[str, Any]:
    own = {"messaging.message.id": job.id, "jobmaster.job.attempt": job.attempt}
    return span_attributes(job.name, job.lane, operation) | own
