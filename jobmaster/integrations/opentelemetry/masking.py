"""Masking a job's secrets in the spans that it and its libraries make, such as a request's with a key in its URL."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Status

from jobmaster.telemetry import observers
from jobmaster.telemetry.masking import without_secrets
from jobmaster.worker.runner.attribution import current_attempt


@cache
def install(provider: object) -> None:
    if isinstance(provider, TracerProvider):
        provider.add_span_processor(_Masking())


class _Masking(SpanProcessor):
    def _on_ending(self, span: Span) -> None:
        """The SDK calls this before any processor's `on_end`."""
        with observers.harmless():
            if (attempt := current_attempt()) and attempt.secrets:
                _mask(span, partial(without_secrets, secrets=attempt.secrets))


def _mask(span: Span, masked: Callable[[Any], Any]) -> None:
    """There is no public way to change a span that is ending."""
    span._name = masked(span.name)
    span._status = Status(span.status.status_code, masked(span.status.description))
    span._attributes = BoundedAttributes(attributes=masked(span.attributes))
    events = [Event(masked(one.name), masked(one.attributes), one.timestamp) for one in span.events]
    span._events = BoundedList.from_seq(None, events)
