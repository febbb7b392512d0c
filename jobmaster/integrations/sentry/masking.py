"""The last word on all that the SDK sends, after the project's own `before_send` hooks."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

from jobmaster.api import registry
from jobmaster.telemetry.failures import log_failure, tell_trouble
from jobmaster.telemetry.masking import without_secrets
from jobmaster.values import redaction
from jobmaster.values.spec import JobSpec
from jobmaster.worker.runner.attribution import current_attempt

_HOOKS = ("before_send", "before_send_transaction", "before_send_span", "before_send_log", "before_send_metric")
# Sentry would refuse an item in which one of these were masked, as a short secret could be by chance.
_STRUCTURE = frozenset(
    {"event_id", "trace_id", "span_id", "parent_span_id", "timestamp", "start_timestamp", "end_timestamp"}
    | {"level", "platform", "type", "status", "lineno", "sdk", "modules", "release", "environment"}
    | {"severity_text", "severity_number", "time_unix_nano", "dynamic_sampling_context"}
)
# Under these the keys are the project's, and none is part of the structure.
_FREE_FORM = frozenset({"vars", "extra", "tags", "data", "attributes", "user", "request", "params"})

_TELLERS = (log_failure.__name__, tell_trouble.__name__)
# The tag of a request whose body may hold a job's arguments.
HAS_PRIVATE_BODY = "jobmaster_form"

# Those of which the current attempt has sent an event, as by `logger.exception()`. The SDK's own check misses some.
sent_exceptions: ContextVar[list[BaseException | None]] = ContextVar("jobmaster_sent_exceptions")


def install(options: dict[str, Any]) -> None:
    if not isinstance(options.get("before_send"), _Hook):
        for name in _HOOKS:
            options[name] = _Hook(options.get(name) or options.get("_experiments", {}).get(name))


class _Hook:
    def __init__(self, own: Callable[[Any, Any], Any] | None) -> None:
        self._own = own

    def __call__(self, item: Any, hint: Any) -> Any:
        if _repeats_a_failure(hint.get("log_record")):
            return None
        if self._own and (item := self._own(item, hint)) is None:
            return None
        if hint.get("exc_info"):
            _note_sent(hint["exc_info"][1], is_logged="log_record" in hint)
        attempt = current_attempt()
        for frames in _stacks(item):
            _hide_variables(frames, registry.definitions[attempt.job.name].spec if attempt else None)
        _hide_parameters(item)
        if HAS_PRIVATE_BODY in (item.get("tags") or ()):
            item.get("request", {}).pop("data", None)
        return _masked(item, attempt.secrets) if attempt and attempt.secrets else item


def _note_sent(error: BaseException | None, *, is_logged: bool) -> None:
    """A log record may hold a masked stand-in for the exception that is being handled."""
    handled = sys.exception()
    is_stand_in = is_logged and type(handled).__qualname__ == type(error).__qualname__
    sent_exceptions.get([]).extend([error, handled] if is_stand_in else [error])


def _repeats_a_failure(record: Any) -> bool:
    """The logging integration makes an event of the line that goes with ours."""
    return bool(record) and record.name == "jobmaster" and record.funcName in _TELLERS


def _values(item: Any, key: str) -> list[Any]:
    found = item.get(key) or []
    return list(found.get("values") or [] if isinstance(found, dict) else found)


def _stacks(item: Any) -> Iterator[list[dict[str, Any]]]:
    for owner in (item, *_values(item, "exception"), *_values(item, "threads")):
        yield (owner.get("stacktrace") or {}).get("frames") or []


def _hide_variables(frames: list[dict[str, Any]], running: JobSpec | None) -> None:
    """Jobmaster's frames hold any job's arguments, and so do those that its store calls."""
    is_below_store = False
    for frame in frames:
        module = frame.get("module") or ""
        is_below_store |= module.startswith("jobmaster.store.")
        if is_below_store or module.startswith("jobmaster."):
            frame.pop("vars", None)
        elif running and "vars" in frame:
            # By name too: a value may be too short to look for, or have been cut off.
            variables = redaction.masked(frame["vars"]).items()
            frame["vars"] = {name: redaction.MASK if running.is_secret(name) else one for name, one in variables}


def _hide_parameters(item: Any) -> None:
    """Those of a statement on jobmaster's tables are the arguments of some other job."""
    for record in (*_values(item, "breadcrumbs"), *_values(item, "spans")):
        if "jobmaster_" in str(record.get("message") or record.get("description")) and record.get("data"):
            record["data"].pop("db.params", None)


def _masked(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    if not isinstance(value, dict):
        return without_secrets(value, secrets)
    if "contexts" in value:
        own = {name: without_secrets(one, secrets) for name, one in value["contexts"].items() if name != "trace"}
        value = value | {"contexts": value["contexts"] | own}
    return {
        key: item if key in _STRUCTURE else (without_secrets if key in _FREE_FORM else _masked)(item, secrets)
        for key, item in value.items()
    }
