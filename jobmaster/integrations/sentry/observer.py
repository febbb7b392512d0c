"""A scope and a span for each attempt, and one event for each final failure."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from uuid import UUID

import sentry_sdk
from sentry_sdk.transport import make_transport
from sentry_sdk.utils import event_from_exception

from jobmaster.integrations.sentry import check_ins, masking, spans
from jobmaster.telemetry import observers
from jobmaster.telemetry.failures import labels
from jobmaster.telemetry.observers import Conclusion, Headers
from jobmaster.values.attempts import Assignment, Ending

NAME = "sentry"
# An older SDK gets the failures from `logging`.
_IS_SUPPORTED = tuple(map(int, re.findall(r"\d+", sentry_sdk.VERSION)[:2])) >= (2, 15)
_MECHANISM = {"type": "jobmaster", "handled": False}
_TITLES = {Ending.TIMEOUT: "JobTimeout", Ending.CRASHED: "JobCrashed", Ending.LOST: "WorkerVanished"}
_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)(?:\n    (.+))?', re.MULTILINE)


def activate() -> bool:
    if not _IS_SUPPORTED or not (client := sentry_sdk.get_client()).is_active():
        return False
    masking.install(client.options)
    return True


@contextmanager
def enqueueing(name: str, lane: str, headers: Headers, ids: list[UUID]) -> Iterator[None]:
    if not spans.is_in_span():
        # All that a process does outside spans shares one trace, which its jobs should not swell.
        yield
        return
    span = spans.Span("queue.publish", name)
    is_failure = True
    try:
        span.set(observers.span_attributes(name, lane, "send"))
        headers.update(sentry_sdk.get_current_scope().iter_trace_propagation_headers())
        yield
        span.set(observers.id_attributes(ids))
        is_failure = False
    finally:
        span.end(is_failure=is_failure)


def _own_scopes() -> sentry_sdk.Scope:
    """What the project set as the process began stays, and what has happened since does not."""
    isolation, current = sentry_sdk.get_isolation_scope().fork(), sentry_sdk.get_current_scope().fork()
    isolation.clear_breadcrumbs()
    current.clear_breadcrumbs()
    current.span = None
    sentry_sdk.Scope.set_isolation_scope(isolation)
    sentry_sdk.Scope.set_current_scope(current)
    return isolation


def _enter(job: Assignment) -> None:
    scope = _own_scopes()
    scope.set_tags(labels(job))
    scope.set_context("job", {"id": job.id, "name": job.name, "attempt": job.attempt, "lane": job.lane})
    sentry_sdk.get_current_scope().set_transaction_name(job.name, source="task")


def begin(job: Assignment) -> Callable[[Conclusion], None]:
    _enter(job)
    masking.sent_exceptions.set([])
    span = spans.Span("queue.process", job.name, continuing=observers.carried(job, NAME))
    waits = {"messaging.message.retry.count": job.attempt - 1, "messaging.message.receive.latency": job.waited * 1000}
    span.set(observers.attempt_attributes(job) | waits)
    check_ins.send(job, "in_progress")

    def end(conclusion: Conclusion) -> None:
        if conclusion.word == "succeeded":
            check_ins.send(job, "ok")
        elif conclusion.word == "suspended":
            check_ins.send(job, "in_progress", is_suspended=True)
        span.set({"jobmaster.job.outcome": conclusion.word})
        span.end(is_failure=conclusion.is_failure)
        if conclusion.exception:
            # SDK 3 would take the next job that raises the same object for a duplicate.
            vars(conclusion.exception).pop("_handled_by_sentry", None)

    return end


def step(name: str, kind: str, *, is_current: bool) -> AbstractContextManager[None]:
    return nullcontext()


def failed_here(job: Assignment, conclusion: Conclusion) -> None:
    error = conclusion.exception
    if conclusion.word != "failed" or error is None:
        return
    check_ins.send(job, "error")
    if not any(error is sent for sent in masking.sent_exceptions.get([])):
        # SDK 2 has to be given the options.
        options: dict[str, Any] = {"client_options": sentry_sdk.get_client().options}
        is_old = sentry_sdk.VERSION.startswith("2.")
        event, hint = event_from_exception(error, mechanism=dict(_MECHANISM), **(options if is_old else {}))
        _capture(job, event, hint, [type(error).__qualname__, "{{ default }}"])


def failed_elsewhere(job: Assignment, conclusion: Conclusion) -> None:
    if conclusion.word != "failed":
        return
    outcome = conclusion.outcome
    _enter(job)
    spans.continue_trace(observers.carried(job, NAME))
    check_ins.send(job, "error")
    title = _TITLES.get(outcome.ending, "JobFailed")
    exception: dict[str, Any] = {"type": title, "value": outcome.error, "mechanism": dict(_MECHANISM)}
    if frames := _frames_of(outcome.traceback):
        exception["stacktrace"] = {"frames": frames}
    # A crash's text names its signal or exit code. That of a timeout changes with the option.
    cause = [title, outcome.error] if outcome.ending == Ending.CRASHED else [title]
    _capture(job, {"level": "error", "exception": {"values": [exception]}}, {}, cause)


def _frames_of(traceback: str) -> list[dict[str, Any]]:
    """Where a job was when it was stopped: the last traceback of the chain."""
    last = traceback.rpartition("Traceback (most recent call last):")[2]
    return [
        {"abs_path": path, "filename": path, "lineno": int(line), "function": function, "context_line": source}
        for path, line, function, source in _FRAME.findall(last)
    ]


def _capture(job: Assignment, event: Any, hint: dict[str, Any], cause: list[str]) -> None:
    def group(event: Any, _hint: object) -> Any:
        # Unless the job has chosen one for its scope.
        event.setdefault("fingerprint", ["jobmaster", job.name, *cause])
        return event

    with sentry_sdk.new_scope() as scope:
        scope.add_event_processor(group)
        sentry_sdk.capture_event(event, hint)


def troubled(message: str, error: Exception | None) -> None:
    if error:
        sentry_sdk.capture_exception(error)
    else:
        sentry_sdk.capture_message(message, "error")


def hide_request_body() -> None:
    sentry_sdk.set_tag(masking.HAS_PRIVATE_BODY, True)


def untrace() -> None:
    """By a twin of the client. An unsampled span would not do: the SDK reports to Sentry each one that it drops."""
    client = sentry_sdk.get_client()
    # Not copy(), which would set up a new transport and new threads.
    twin = object.__new__(type(client))
    off = {"traces_sample_rate": None, "traces_sampler": None, "enable_tracing": False, "max_breadcrumbs": 0}
    vars(twin).update(vars(client), options=client.options | off)
    _own_scopes()
    spans.continue_trace({})
    sentry_sdk.get_current_scope().client = twin


def after_fork() -> None:
    """The SDK would go on with its parent's queue and sockets, if that has sent anything."""
    client = sentry_sdk.get_client()
    client.transport = make_transport(client.options)
    if client.monitor and client.transport:
        client.monitor.transport = client.transport


def flush(seconds: float) -> None:
    sentry_sdk.flush(seconds)
