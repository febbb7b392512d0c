"""From the call that beat would make to the fields that say what a schedule runs."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from celery.beat import BeatLazyFunc
from celery.utils.time import maybe_make_aware
from kombu.utils import json

from jobmaster.conf import get_settings
from jobmaster.exceptions import InvalidSchedule
from jobmaster.integrations.celery import placement
from jobmaster.integrations.celery.beat.timings import Fields

_PLACEMENT = ("queue", "exchange", "routing_key", "priority", "time_limit")
# The names that the task's request has for these.
_FOR_THE_REQUEST = {"link": "callbacks", "link_error": "errbacks", "ignore_result": "ignore_result", "shadow": "shadow"}
_WORKED_OUT = ("expires", "expire_seconds", "headers", "soft_time_limit")
_ONLY_FOR_A_BROKER = ("serializer", "compression", "delivery_mode", "retry", "retry_policy", "mandatory")
_KNOWN = {*_PLACEMENT, *_FOR_THE_REQUEST, *_WORKED_OUT, *_ONLY_FOR_A_BROKER}


def of_call(app: Any, name: str, args: Any, kwargs: Any, options: Mapping[str, Any]) -> Fields:
    """`options` are those of `apply_async`."""
    if name in ("celery.chain", "celery.group"):
        raise InvalidSchedule("a chain or a group is no task; schedule a task that sends it", "task")
    options = {key: value for key, value in options.items() if value is not None}
    for unknown in sorted(options.keys() - _KNOWN):
        raise InvalidSchedule(f"a schedule has no {unknown}; schedule a task that sends this one with it", "options")
    fields = {"job_name": name, "args": _as_sent(args or [], "args"), "kwargs": _as_sent(kwargs or {}, "kwargs")}
    fields |= {"overlap": "allow", "metadata": {"celery": _request(options)}}
    if placed := {key: options[key] for key in _PLACEMENT if key in options}:
        fields |= placement.of_call(app, name, placed)
    own = getattr(app.tasks.get(name), "expires", None)
    if isinstance(expires := options.get("expires", options.get("expire_seconds", own)), datetime):
        return fields | {"end_at": maybe_make_aware(expires)}
    return fields | {"expires": expires or None}


def with_starting_deadline(app: Any, fields: Fields) -> Fields:
    """`beat_cron_starting_deadline` drops the run of a crontab that beat is too late for."""
    if (seconds := app.conf.beat_cron_starting_deadline) is None or not fields.get("cron"):
        return fields
    if (deadline := timedelta(seconds=seconds)) <= get_settings().cron.misfire_grace:
        return fields | {"misfire": "skip"}
    return fields | {"expires": fields.get("expires") or deadline}


def _request(options: Mapping[str, Any]) -> dict[str, Any]:
    request = {key: options[name] for name, key in _FOR_THE_REQUEST.items() if name in options}
    for key in request.keys() & {"callbacks", "errbacks"}:
        request[key] = request[key] if isinstance(request[key], list | tuple) else [request[key]]
    if options.keys() & {"time_limit", "soft_time_limit"}:
        request["timelimit"] = [options.get("time_limit"), options.get("soft_time_limit")]
    if not isinstance(headers := options.get("headers", {}), Mapping):
        raise InvalidSchedule(f"must be a dict, not {type(headers).__name__}", "headers")
    return dict(_as_sent(request | {"headers": {**headers, "celery_beat_task": True}}, "options"))


def _as_sent(value: Any, field: str) -> Any:
    """As the task would get it from a message."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, BeatLazyFunc):
                raise InvalidSchedule("a BeatLazyFunc cannot be stored; call its function in the task", field)
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError) as error:
        raise InvalidSchedule(str(error), field) from None
