from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmaster.values.durations import LONGEST, InvalidDuration, format_duration, parse_duration

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("500ms", 0.5),
        ("90s", 90),
        ("1h30m", 5400),
        (" 1H 30 M\n", 5400),
        ("\ufeff20m", 1200),
        ("1.5h", 5400),
        ("30d", 2592000),
        ("2w", 1209600),
        ("5 minutes", 300),
        ("5min", 300),
        ("5 MIN", 300),
        ("2 Hours", 7200),
        ("1 day, 2 hrs and 30 secs", 93630),
        ("1 week", 604800),
        ("250 milliseconds", 0.25),
        ("45", 45),
        (".5", 0.5),
        (0, 0),
        (2.5, 2.5),
        (timedelta(minutes=1), 60),
    ],
)
def test_examples(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "value",
    ["", "s", "1h30", "1mo", "1e3", "nan", "٣s", "36501d", True, None, b"5", float("nan"), float("inf"), 10**400],
)
def test_refusals(value):
    with pytest.raises(InvalidDuration):
        parse_duration(value)


@pytest.mark.parametrize(
    ("value", "cause"),
    [("1M", "ambiguous"), ("12 M", "ambiguous"), ("1M 2d", "ambiguous"), ("1 month", "give days"), ("1,5h", "not a")],
)
def test_what_could_be_misread_is_refused(value, cause):
    with pytest.raises(InvalidDuration, match=cause):
        parse_duration(value)


@pytest.mark.parametrize("value", ["-1m30s", -90, timedelta(seconds=-90)])
def test_a_negative_duration_must_be_asked_for(value):
    assert parse_duration(value, signed=True) == timedelta(seconds=-90)
    with pytest.raises(InvalidDuration, match="negative"):
        parse_duration(value)


@pytest.mark.parametrize(
    ("seconds", "parts", "text"),
    [
        (0, 5, "0s"),
        (0.25, 5, "250ms"),
        (-90, 5, "-1m30s"),
        (90061, 5, "1d1h1m1s"),
        (90061, 2, "1d1h"),
        (86401, 2, "1d"),
    ],
)
def test_format(seconds, parts, text):
    assert format_duration(seconds, parts=parts) == text


@seeded
@given(st.integers(-LONGEST // timedelta(milliseconds=1), LONGEST // timedelta(milliseconds=1)))
def test_round_trip(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration), signed=True) == duration


@seeded
@given(st.text() | st.text("0159.- wdhms") | st.integers() | st.floats() | st.timedeltas() | st.binary() | st.none())
def test_anything_is_refused_or_in_range(value):
    try:
        duration = parse_duration(value)
    except InvalidDuration as error:
        assert str(error).isprintable()
    else:
        assert timedelta(0) <= duration <= LONGEST
