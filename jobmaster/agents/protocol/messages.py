"""The messages between an agent and its hub, and the parameters of each operation."""

from jobmaster.agents.protocol.shapes import (
    Shape,
    exact_text,
    flag,
    identifier,
    list_of,
    maybe,
    name,
    one_of,
    record,
    text,
    within,
    word,
)
from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.queries.schedules import STATUSES
from jobmaster.values import bounds

VERSION = "1"
VERSION_HEADER = "Jobmaster-Protocol"
# Django's error reports hide a header with SECRET in its name.
SECRET_HEADER = "Jobmaster-Agent-Secret"
SHORTEST_SECRET = 32
# Requests that an agent holds at once.
MOST_HELD = 10


class Refusal(JobMasterError):
    """A "no" from either side. `code` is an HTTP status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = int(code)


_SECONDS = within(0.0, 1e10)
_SHORT_NAME = name(bounds.SHORT_NAME_LENGTH)
_NAME = name(bounds.NAME_LENGTH)

REGISTRATION = record({"name": _SHORT_NAME, "version": name(30), "read_only": flag, "shares_payloads": flag})
POLL = record({"holding": list_of(identifier, MOST_HELD)})
# Its answer has the shape of its operation.
REPLY = record({"id": identifier, "code": within(200, 599), "reason": maybe(text), "answer": lambda value: value})
ERROR = record({"error": text})

_TERMS = {"heartbeat_seconds": within(0.1, 1e9), "max_message_bytes": within(1024, 2**31)}
TERMS = record(_TERMS)
_REQUEST = {
    "id": identifier,
    "operation": word,
    # Read later, so that one bad request is refused alone.
    "parameters": lambda value: value,
    "payloads": flag,
    "requested_by": name(255),
    "seconds_left": _SECONDS,
}
WORK = record(_TERMS | {"poll_seconds": _SECONDS, "requests": list_of(record(_REQUEST), MOST_HELD)})

_CLUSTER = {"cluster": _SHORT_NAME}
_PAGE = _CLUSTER | {"search": _NAME, "take": within(1, MOST_TAKEN), "cursor": name(2000)}
READS: dict[str, Shape] = {
    "overview": record({}, _CLUSTER, strict=True),
    "health": record({}, _CLUSTER, strict=True),
    "workers": record({}, _CLUSTER, strict=True),
    "list_jobs": record({}, _PAGE | {"status": one_of(*Job.Status.values), "lane": _SHORT_NAME}, strict=True),
    "show_job": record({"id": identifier}, strict=True),
    "list_schedules": record({}, _PAGE | {"status": one_of(*STATUSES)}, strict=True),
    "show_schedule": record({"id": identifier}, strict=True),
    "list_job_types": record({}, strict=True),
}

# Each names the job type that the hub's rule has passed, and the agent checks that it is the true one.
_TARGET = record({"id": identifier, "job_name": _NAME}, strict=True)
# No option here can name another job, as on_failure and depends_on would.
_CALL = _CLUSTER | {
    "args": exact_text,
    "kwargs": exact_text,
    "run_after": _SECONDS,
    "lane": _SHORT_NAME,
    "priority": name(30),
}
CHANGES: dict[str, Shape] = {
    "enqueue": record({"job_name": _NAME}, _CALL, strict=True),
    **dict.fromkeys(("retry", "cancel", "pause", "resume", "trigger"), _TARGET),
}
