"""A producer span for each call that enqueues, a consumer span for each attempt, and a span for each step."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from uuid import UUID

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from jobmaster.telemetry import observers
from jobmaster.telemetry.observers import Conclusion, Headers
from jobmaster.values.attempts import Assignment

NAME = "opentelemetry"
_tracer = trace.get_tracer("jobmaster")
# Where each of the other providers is to be had. A project that has not imported the module has none.
_PROVIDERS = {
    "opentelemetry.metrics": "get_meter_provider",
    "opentelemetry._logs": "get_logger_provider",
    "opentelemetry.logs": "get_logger_provider",
}


def activate() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@contextmanager
def enqueueing(name: str, lane: str, headers: Headers, ids: list[UUID]) -> Iterator[None]:
    attributes = observers.span_attributes(name, lane, "send")
    span = _tracer.start_span(f"send {name}", kind=SpanKind.PRODUCER, attributes=attributes)
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        propagate.inject(headers)
        try:
            yield
        except Exception as error:
            # Without its message, which may quote the arguments.
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(StatusCode.ERROR)
            raise
        span.set_attributes(observers.id_attributes(ids))


def _start(job: Assignment, operation: str, kind: SpanKind) -> trace.Span:
    enqueuer = propagate.extract(observers.carried(job, NAME), context.Context())
    producer = trace.get_current_span(enqueuer).get_span_context()
    links = [trace.Link(producer)] if producer.is_valid else []
    attributes = observers.attempt_attributes(job, operation)
    span = _tracer.start_span(f"{operation} {job.name}", enqueuer, kind, attributes, links)
    context.attach(trace.set_span_in_context(span, enqueuer))
    return span


def _end(span: trace.Span, conclusion: Conclusion) -> None:
    span.set_attribute("jobmaster.job.outcome", conclusion.word)
    if conclusion.is_failure:
        outcome, error = conclusion.outcome, conclusion.exception
        kind = type(error).__qualname__ if error else outcome.ending
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, outcome.error)
        if error:
            # From the outcome, whose texts are masked.
            texts = {"exception.message": outcome.error, "exception.stacktrace": outcome.traceback}
            span.add_event("exception", {"exception.type": kind, **texts})
    span.end()


def begin(job: Assignment) -> Callable[[Conclusion], None]:
    if "opentelemetry.sdk.trace" in sys.modules:
        import_module("jobmaster.integrations.opentelemetry.masking").install(trace.get_tracer_provider())
    span = _start(job, "process", SpanKind.CONSUMER)
    return lambda conclusion: _end(span, conclusion)


@contextmanager
def step(name: str, kind: str, *, is_current: bool) -> Iterator[None]:
    span = _tracer.start_span(f"{kind} {name}", attributes={"jobmaster.step.name": name, "jobmaster.step.kind": kind})
    current = trace.use_span(span, record_exception=False, set_status_on_exception=False)
    try:
        with current if is_current else nullcontext():
            yield
    except Exception as error:
        # The attempt's span has the message, masked.
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()


def failed_here(job: Assignment, conclusion: Conclusion) -> None:
    """The attempt's span will say so."""


def failed_elsewhere(job: Assignment, conclusion: Conclusion) -> None:
    """The attempt's span may have died with its process."""
    _end(_start(job, "settle", SpanKind.CLIENT), conclusion)


def troubled(message: str, error: Exception | None) -> None:
    """It belongs to no trace, and the log has it."""


def hide_request_body() -> None:
    """No span has it."""


def untrace() -> None:
    """Instrumentations look at the first. Where one does not, the default sampler follows the unsampled parent."""
    quiet = context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context())
    unsampled = trace.NonRecordingSpan(trace.SpanContext(trace_id=1, span_id=1, is_remote=False))
    context.attach(trace.set_span_in_context(unsampled, quiet))


def after_fork() -> None:
    """The SDK starts its threads again by itself."""


def flush(seconds: float) -> None:
    getters = [getattr(sys.modules.get(module), getter, None) for module, getter in _PROVIDERS.items()]
    for provider in dict.fromkeys(get() for get in (trace.get_tracer_provider, *getters) if get):
        if hasattr(provider, "force_flush"):
            provider.force_flush(int(seconds * 1000))
