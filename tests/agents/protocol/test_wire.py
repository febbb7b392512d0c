"""Whatever arrives, a parser returns what is safe to store, or raises its own error."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobmaster.agents.protocol import answers, messages, operations, wire
from jobmaster.agents.protocol.sharing import shared
from jobmaster.agents.protocol.wire import InvalidMessage

AWKWARD = [
    *(
        "\0",
        "\ud800",
        "",
        "items",
        "<script>alert(1)</script>",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
    ),
    *(float("nan"), float("inf"), -(10**400), 1e-320, 0, None, True, [], {}, {"items": 1}, {"\0": "\udfff"}),
]
LEAVES = st.sampled_from(AWKWARD) | st.integers() | st.floats() | st.text(st.characters(), max_size=8)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
ID = "0198c0de-0000-7000-8000-000000000000"
TERMS = {"heartbeat_seconds": 15, "max_message_bytes": 4096}
REQUEST = {"id": ID, "operation": "retry", "parameters": {}, "payloads": True, "requested_by": "a", "seconds_left": 1}
MESSAGES = [
    (messages.Registration, {"name": "north", "version": "1", "read_only": True, "shares_payloads": True}),
    (messages.Poll, {"holding": [ID]}),
    (messages.Error, {"error": "no"}),
    (messages.Terms, TERMS),
    (operations.WhichJobs, {"cluster": "a", "search": "a", "take": 1, "cursor": "a", "status": "failed"}),
    (operations.Target, {"id": ID, "job_name": "a"}),
    (operations.NewJob, {"job_name": "a", "args": "[]", "run_after": 1, "lane": "a", "priority": "low"}),
]
# These pass one part on unread, to be checked by its operation.
ENVELOPES = [
    (messages.Reply, {"id": ID, "code": 200, "reason": "a", "answer": None}),
    (messages.Work, TERMS | {"poll_seconds": 1, "requests": [REQUEST]}),
]


def with_one_part_replaced(value, data):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 15)) == 15:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = with_one_part_replaced(value[key], data)
    return changed


def assert_storable(value):
    # Encoding refuses NaN and lone surrogates.
    text = wire.encode(value).encode()
    assert b"\\u0000" not in text.replace(b"\\\\", b"")


@given(st.binary() | VALUES.map(lambda value: json.dumps(value).encode()))
@example(b"[" * 100_000)
@example(b"[" * 500 + b"]" * 500)
@example(b"1" * 10_000)
@example(b'{"a": 1e999}')
def test_any_body(body):
    with suppress(InvalidMessage):
        assert_storable(wire.checked(wire.Json, wire.decode(body)))


@settings(max_examples=300)
@given(st.sampled_from(MESSAGES + ENVELOPES), st.data())
def test_a_message_with_any_part_replaced(sample, data):
    kind, message = sample
    assert wire.checked(kind, message) == message
    with suppress(InvalidMessage):
        read = wire.checked(kind, with_one_part_replaced(message, data))
        if sample in MESSAGES:
            assert_storable(read)


@pytest.mark.parametrize(
    "kind", [*(read.answer for read in operations.READS.values()), answers.Changed, answers.Vitals]
)
@settings(max_examples=20)
@given(VALUES, st.booleans())
def test_any_answer(kind, value, payloads):
    with suppress(InvalidMessage):
        assert_storable(shared(kind, value, payloads=payloads))


@pytest.mark.parametrize(
    ("kind", "value", "place"),
    [
        (operations.WhichJobs, {"status": "private"}, "status: "),
        (operations.WhichJobs, {"status": "failed\n"}, "status: "),
        (operations.WhichJobs, {"take": "private"}, "take: "),
        (operations.WhichJobs, {"take": 777777}, "take: "),
        (operations.WhichJobs, {"search": "private\0"}, "search: "),
        (operations.WhichJobs, {"private": 1}, "may only have the keys: cluster, "),
        (operations.Target, {"id": "private", "job_name": "a"}, "id: "),
        (operations.NewJob, {"job_name": "a", "args": "private\ud800"}, "args: "),
        (operations.NewJob, {"job_name": "a", "run_after": float("nan")}, "run_after: "),
    ],
)
def test_an_error_names_the_place_and_not_the_value(kind, value, place):
    with pytest.raises(InvalidMessage, match=f"^{place}") as raised:
        operations.parameters(kind, value)
    assert "private" not in str(raised.value) and "777777" not in str(raised.value)
