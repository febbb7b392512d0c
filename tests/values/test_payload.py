import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmaster.exceptions import InvalidPayload
from jobmaster.models import Job
from jobmaster.values import bounds, payload
from tests.lab import jobs
from tests.lab.models import Note

text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
keys = text | st.sampled_from([payload.TYPE, payload.VALUE])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    text,
    st.sampled_from(["uuid", "dict"]),
    st.datetimes(datetime(1900, 1, 1), datetime(9000, 1, 1), timezones=st.sampled_from([None, UTC])),  # noqa: DTZ001
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12)
anything = st.recursive(
    scalars | st.floats() | st.binary() | st.text(st.characters()) | st.builds(object) | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys | st.integers(), inner),
    max_leaves=8,
)


def types_of(value):
    if isinstance(value, dict):
        return {key: types_of(item) for key, item in value.items()}
    return [types_of(item) for item in value] if isinstance(value, list) else type(value)


@pytest.mark.django_db
@settings(max_examples=150)
@given(values)
def test_what_is_accepted_comes_back_from_the_database_as_it_was(value):
    (stored,) = Job.objects.get(pk=jobs.echo.enqueue(value).pk).args
    assert (stored, types_of(stored)) == (value, types_of(value))


@given(anything)
def test_anything_is_either_stored_or_refused_with_our_own_error(value):
    try:
        stored = payload.dumps(value)
    except InvalidPayload:
        return
    assert payload.dumps(payload.loads(stored)) == stored


@given(
    st.sampled_from(["datetime", "time", "date", "timedelta", "uuid", "decimal", "float", "dict", "os.system"]), values
)
def test_a_tag_that_somebody_typed_never_breaks_reading(kind, value):
    typed = payload.json_text({payload.TYPE: kind, payload.VALUE: payload.to_json(value)})
    read = payload.loads(typed)
    assert kind != "os.system" or read == {payload.TYPE: kind, payload.VALUE: value}


def test_a_zone_and_the_second_pass_of_a_repeated_hour_survive():
    moment = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    back = payload.loads(payload.dumps([moment, date(2027, 1, 1), time(1), timedelta(-1), Decimal("1.10"), (uuid4(),)]))
    assert (back[0].tzinfo, back[0].utcoffset()) == (moment.tzinfo, timedelta(hours=1))
    assert (str(back[4]), type(back[5])) == ("1.10", list)


def nested(depth):
    return [nested(depth - 1)] if depth else []


loop = []
loop.append(loop)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": [1, float("nan")]}, r"value\['a'\]\[1\] is nan"),
        ("a\0", "NUL"),
        ({"\ud800": 1}, "surrogate"),
        ({1: 2}, "key that is not text"),
        (Note(), "model instance .Note.; pass its primary key"),
        ({1, 2}, "is a set"),
        (b"x", "is a bytes"),
        (enum.Enum("Colour", "RED").RED, "is a Colour"),
        (nested(bounds.NESTING), "nested more than 50 deep"),
        (loop, "contains itself"),
        pytest.param(1 << 20_000, "integer of more than", id="huge"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_refusal_names_the_place_and_the_cause(value, cause):
    with pytest.raises(InvalidPayload, match=cause):
        payload.dumps(value)
