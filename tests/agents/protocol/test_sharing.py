from typing import Any, NotRequired, TypedDict

import pytest

from jobmaster.agents.protocol.sharing import shared
from jobmaster.agents.protocol.wire import InvalidMessage
from jobmaster.queries.records import Moment, Payload, Public, Word


class Step(TypedDict):
    name: Public[str]
    result: Payload[Any]


class Later(TypedDict):
    """With fields as somebody might add them."""

    unmarked: NotRequired[str]
    note: NotRequired[Payload[str]]
    notes: NotRequired[Public[list[Payload[str]]]]
    steps: NotRequired[Public[list[Step]]]
    count: NotRequired[Public[int]]
    status: NotRequired[Public[Word]]
    at: NotRequired[Public[Moment]]


MARKED = {"note": "private", "notes": ["private"], "steps": [{"name": "one", "result": "private"}]}


def test_only_marked_fields_pass_and_payloads_only_when_shared():
    record = MARKED | {"unmarked": "private", "undeclared": "private"}
    assert shared(Later, record, payloads=True) == MARKED
    assert shared(Later, record) == {"notes": [None], "steps": [{"name": "one", "result": None}]}


def test_an_older_agent_need_not_send_an_optional_field():
    assert shared(Later, {}) == {}


@pytest.mark.parametrize(
    "record",
    [
        {"count": float("nan")},
        {"count": True},
        {"status": "two words"},
        {"status": "ok\n"},
        {"at": "2030-01-01T00:00:00"},
        {"notes": [""] * 10_001},
    ],
)
def test_what_no_page_could_show_is_refused(record):
    with pytest.raises(InvalidMessage, match=f"^{next(iter(record))}: "):
        shared(Later, record)
