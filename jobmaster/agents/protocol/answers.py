"""What an agent may say. Both sides read answers with these shapes: what is not listed neither leaves nor lands."""

from functools import cache

from jobmaster.agents.protocol.messages import CHANGES
from jobmaster.agents.protocol.shapes import (
    Shape,
    anything,
    flag,
    identifier,
    list_of,
    mapping_to,
    maybe,
    moment,
    number,
    record,
    text,
    word,
)
from jobmaster.models import Job
from jobmaster.monitoring.health import COMPONENTS

Fields = dict[str, Shape]

NOT_SHARED = "The cause is not shown, since it may quote a payload."


def _all(shape: Shape, names: str) -> Fields:
    return dict.fromkeys(names.split(), shape)


_COUNT = record({"count": number, "capped": flag})
_COUNTS = record(dict.fromkeys(Job.Status.values, _COUNT))
_HEALTH = {"status": word, "components": record(dict.fromkeys(COMPONENTS, word))}
_CLUSTERS = list_of(record({"name": text, "mode": word}))
_IN_CLUSTER = {"cluster": text, "clusters": _CLUSTERS}
_PAGE = _IN_CLUSTER | {"cursor": maybe(text)}
_LANE = {"name": text, "paused": flag, "due": _COUNT} | _all(number, "oldest_wait_seconds running processes")
_WORKER = {
    "status": word,
    "lanes": mapping_to(number),
    "running": number,
    **_all(text, "name version"),
    **_all(flag, "runs_jobs coordinates cron_enabled"),
    **_all(moment, "started_at heartbeat_at"),
}
_LOG_LINE = {"at": moment, "level": text, "message": text, "attempt": maybe(number)}
_CALL = _all(anything, "args kwargs metadata")

REPORT = record({"health": record(_HEALTH), "clusters": _CLUSTERS, "counts": maybe(_COUNTS)})


def _job(payloads: bool) -> Fields:
    progress = record(_all(maybe(number), "done total"), {"message": maybe(text)} if payloads else {})
    return {
        "id": identifier,
        "attempts": number,
        "cancel_requested": flag,
        "run_seconds": maybe(number),
        "progress": maybe(progress),
        "error": _secret_text(payloads),
        "waits_for": maybe(text),
        **_all(word, "status priority"),
        **_all(text, "cluster name lane"),
        **_all(moment, "created_at run_after"),
        **_all(maybe(moment), "started_at finished_at scheduled_for"),
    }


def _secret_text(payloads: bool) -> Shape:
    return maybe(text) if payloads else lambda value: None


def _job_detail(payloads: bool) -> Shape:
    related = record({"jobs": list_of(record(_job(payloads))), "elsewhere": list_of(identifier), "more": flag})
    failure = {"kind": word, "description": text, "finished_at": moment} | _all(number, "attempt run_seconds")
    fields = {
        "failures": list_of(record(failure | _all(_secret_text(payloads), "error traceback"))),
        "schedule": maybe(record({"id": identifier, "name": text})),
        "slot_held_until": maybe(moment),
        "operations": list_of(word),
        **_all(number, "timeout_seconds max_retries retries_used"),
        **_all(maybe(text), "on_failure worker"),
        **_all(flag, "worker_vanished more_failures"),
        **_all(related, "dependencies dependants holders"),
    }
    shared = _CALL | {"result": anything, "limit_keys": mapping_to(text), "logs": list_of(record(_LOG_LINE))}
    return record(_job(payloads) | _RULING | fields, shared if payloads else {})


def _schedule(payloads: bool) -> Fields:
    return {
        "id": identifier,
        "status": word,
        "from_code": flag,
        "quarantine": maybe(text if payloads else lambda value: NOT_SHARED),
        **_all(text, "cluster name job_name time_zone"),
        **_all(maybe(text), "cron every description"),
        **_all(maybe(moment), "next_run_at last_run_at"),
    }


# The canonical name of its job, and whether the agent would change it.
_RULING = {"job_type": text, "may_change": flag}


@cache
def shape_of(operation: str, payloads: bool) -> Shape:
    if operation in CHANGES:
        return record({"job": maybe(identifier)})
    job, schedule = _job(payloads), _schedule(payloads)
    runs = {"upcoming": list_of(moment), "history": list_of(record(job))}
    lanes = {"lanes": list_of(record(_LANE))}
    return {
        "overview": record(_IN_CLUSTER | lanes | {"counts": _COUNTS, "coming": list_of(record(schedule))}),
        "health": record(_HEALTH | {"problems": list_of(record({"code": word, "message": text}))}),
        "workers": record(_IN_CLUSTER | lanes | {"workers": list_of(record(_WORKER))}),
        "list_jobs": record(_PAGE | {"jobs": list_of(record(job | _RULING))}),
        "show_job": _job_detail(payloads),
        "list_schedules": record(
            _PAGE | {"schedules": list_of(record(schedule | _RULING | {"last_status": maybe(word)}))}
        ),
        "show_schedule": record(schedule | _RULING | runs, _CALL if payloads else {}),
        "list_job_types": record({"job_types": list_of(record({"name": text, "parameters": list_of(text)}))}),
    }[operation]
