"""The messages between an agent and its hub."""

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from jobmaster.agents.protocol import wire
from jobmaster.exceptions import JobMasterError
from jobmaster.values import bounds

VERSION = "1"
VERSION_HEADER = "Jobmaster-Protocol"
# Django's error reports hide a header with SECRET in its name.
SECRET_HEADER = "Jobmaster-Agent-Secret"
SHORTEST_SECRET = 32
# Requests that an agent holds at once.
MOST_HELD = 10

Seconds = Annotated[float, Meta(ge=0, le=1e10)]
ShortName = Annotated[str, wire.name(bounds.SHORT_NAME_LENGTH)]


class Refusal(JobMasterError):
    """A "no" from either side. `code` is an HTTP status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = int(code)


class Registration(TypedDict):
    name: ShortName
    version: Annotated[str, wire.name(30)]
    read_only: bool
    shares_payloads: bool


class Terms(TypedDict):
    heartbeat_seconds: Annotated[float, Meta(ge=0.1, le=1e9)]
    max_message_bytes: Annotated[int, Meta(ge=1024, le=2**31)]


class Poll(TypedDict):
    holding: Annotated[list[wire.Id], Meta(max_length=MOST_HELD)]


class Asked(TypedDict):
    id: wire.Id
    operation: wire.Word
    # Checked later, so that one bad request is refused alone.
    parameters: NotRequired[Any]
    payloads: bool
    requested_by: Annotated[str, wire.name(255)]
    seconds_left: Seconds


class Work(Terms):
    poll_seconds: Seconds
    requests: Annotated[list[Asked], Meta(max_length=MOST_HELD)]


class Reply(TypedDict):
    id: wire.Id
    code: Annotated[int, Meta(ge=200, le=599)]
    reason: NotRequired[wire.Text | None]
    # Checked later, by its operation.
    answer: NotRequired[Any]


class Error(TypedDict):
    error: wire.Text
