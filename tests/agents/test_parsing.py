"""Whatever arrives, a parser returns what is safe to store, or raises its own error."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobmaster.agents.protocol import answers, messages, shapes
from jobmaster.agents.protocol.shapes import InvalidMessage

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
    (messages.REGISTRATION, {"name": "north", "version": "1", "read_only": True, "shares_payloads": True}),
    (messages.POLL, {"holding": [ID]}),
    (messages.ERROR, {"error": "no"}),
    (messages.TERMS, TERMS),
    (messages.READS["list_jobs"], {"cluster": "a", "search": "a", "take": 1, "cursor": "a", "status": "failed"}),
    (messages.CHANGES["retry"], {"id": ID, "job_name": "a"}),
    (messages.CHANGES["enqueue"], {"job_name": "a", "args": "[]", "run_after": 1, "lane": "a", "priority": "low"}),
]
# These pass one part on unread, to the shape of its operation.
ENVELOPES = [
    (messages.REPLY, {"id": ID, "code": 200, "reason": "a", "answer": None}),
    (messages.WORK, TERMS | {"poll_seconds": 1, "requests": [REQUEST]}),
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
    text = shapes.encode(value).encode()
    assert b"\\u0000" not in text.replace(b"\\\\", b"")


@given(st.binary() | VALUES.map(lambda value: json.dumps(value).encode()))
@example(b"[" * 100_000)
@example(b"[" * 500 + b"]" * 500)
@example(b"1" * 10_000)
@example(b'{"a": 1e999}')
def test_any_body(body):
    with suppress(InvalidMessage):
        assert_storable(shapes.anything(shapes.decode(body)))


@settings(max_examples=300)
@given(st.sampled_from(MESSAGES + ENVELOPES), st.data())
def test_a_message_with_any_part_replaced(sample, data):
    shape, message = sample
    assert shape(message) == message
    with suppress(InvalidMessage):
        read = shape(with_one_part_replaced(message, data))
        if sample in MESSAGES:
            assert_storable(read)


@pytest.mark.parametrize("operation", [*messages.READS, "enqueue"])
@settings(max_examples=20)
@given(VALUES, st.booleans())
def test_any_answer(operation, value, payloads):
    for shape in (answers.shape_of(operation, payloads), answers.REPORT):
        with suppress(InvalidMessage):
            assert_storable(shape(value))
