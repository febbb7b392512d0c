"""One way to make spans. SDK 3 streams them. SDK 2 gathers them in transactions, unless it is told to stream."""

from typing import Any

import sentry_sdk

_ORIGIN = "auto.queue.jobmaster"
# The two versions give the same names other signatures.
_sdk: Any = sentry_sdk


def _streams() -> bool:
    options = sentry_sdk.get_client().options
    lifecycle = options.get("trace_lifecycle") or options.get("_experiments", {}).get("trace_lifecycle")
    return lifecycle == "stream" or not hasattr(sentry_sdk, "start_transaction")


def is_in_span() -> bool:
    return (_sdk.traces if _streams() else _sdk).get_current_span() is not None


def continue_trace(headers: dict[str, str]) -> None:
    """Without headers a new trace begins."""
    for scope in (sentry_sdk.get_isolation_scope(), sentry_sdk.get_current_scope()):
        scope.set_new_propagation_context()
        scope.generate_propagation_context(headers or None)


class Span:
    def __init__(self, op: str, name: str, *, continuing: dict[str, str] | None = None) -> None:
        """A child of the current span or, with headers to continue, this process's first in that trace."""
        self._streams = _streams()
        if self._streams:
            attributes = {"sentry.op": op, "sentry.origin": _ORIGIN}
            if continuing is None:
                self._span = _sdk.traces.start_span(name=name, attributes=attributes)
            else:
                continue_trace(continuing)
                attributes["sentry.segment.name.source"] = "task"
                self._span = _sdk.traces.start_span(name=name, attributes=attributes, parent_span=None)
        elif continuing is None:
            self._span = _sdk.start_span(op=op, name=name, origin=_ORIGIN)
        else:
            continue_trace(continuing)
            transaction = _sdk.continue_trace(continuing, op=op, name=name, source="task", origin=_ORIGIN)
            self._span = _sdk.start_transaction(transaction)
        self._span.__enter__()

    def set(self, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            (self._span.set_attribute if self._streams else self._span.set_data)(key, value)

    def end(self, *, is_failure: bool) -> None:
        if self._streams:
            self._span.status = "error" if is_failure else "ok"
        else:
            self._span.set_status("internal_error" if is_failure else "ok")
        self._span.__exit__(None, None, None)
