import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmaster.cron import parse_zone, timing_for
from jobmaster.exceptions import InvalidSchedule
from tests.cron.timings import NEW_YEAR, at, cron, every


@pytest.mark.parametrize(
    ("typed", "key"),
    [(" europe/BERLIN\n", "Europe/Berlin"), ("utc", "UTC"), ("America/New York", "America/New_York")],
)
def test_zone_names_as_people_type_them(typed, key):
    assert parse_zone(typed).key == key


@pytest.mark.parametrize("name", ["", "Europe", "Mars/Olympus", "../UTC", "localtime", "+02:00", "a\0", "x" * 9999])
def test_unknown_zones_are_refused(name):
    with pytest.raises(InvalidSchedule, match="is not a time zone") as caught:
        parse_zone(name)
    assert caught.value.field == "time_zone"


@pytest.mark.parametrize(
    ("name", "suggested"),
    [
        ("PST", {"America/Los_Angeles"}),
        ("CST", {"America/Chicago", "Asia/Shanghai"}),
        ("Pacific Standard Time", {"America/Los_Angeles"}),
        ("Eastern Daylight Time", {"America/New_York"}),
        ("UTC+3", {"Etc/GMT-3"}),
        ("GMT-05:00", {"Etc/GMT+5"}),
        ("new york", {"America/New_York"}),
        ("US/Pacfic", {"US/Pacific"}),
        ("UTC+5:30", set()),
        ("Asia/Beijing", set()),
        ("WAT", set()),
    ],
)
def test_a_hint_names_the_zone_that_was_meant_or_none(name, suggested):
    with pytest.raises(InvalidSchedule) as caught:
        parse_zone(name)
    assert set(re.findall(r'"(.+?)"', caught.value.cause.replace('such as "Europe/Berlin"', ""))) == suggested


def test_a_misspelt_zone_gets_a_suggestion():
    with pytest.raises(InvalidSchedule, match='did you mean "Europe/Berlin"'):
        parse_zone("Europe/Berln")


@pytest.mark.parametrize(("expression", "interval"), [("", ""), (" ", "\t"), ("@daily", "1h")])
def test_exactly_one_of_cron_and_every(expression, interval):
    with pytest.raises(InvalidSchedule, match="either cron"):
        timing_for(cron=expression, every=interval, zone=parse_zone("UTC"), anchor=NEW_YEAR)


def test_an_interval_counts_from_its_anchor():
    anchor = at("2027-01-01T10:00:00.25")
    expected = [anchor + timedelta(seconds=seconds) for seconds in (0, 90, 180)]
    assert every("90", anchor=anchor).upcoming(3, NEW_YEAR) == expected
    assert every("1M 30S", anchor=anchor).upcoming(2, anchor) == expected[1:]


def test_an_interval_is_elapsed_time_across_a_clock_change():
    noon = datetime(2027, 3, 13, 12, tzinfo=parse_zone("America/New_York"))
    assert every("1d", "America/New_York", anchor=noon).next_after(noon) == at("2027-03-14T13:00-04:00")


def test_months_clamp_without_drifting_and_keep_the_wall_time():
    timing = every("1mo", "Europe/Berlin", anchor=at("2027-01-31T00:30+01:00"))
    expected = ["01-31T00:30+01:00", "02-28T00:30+01:00", "03-31T00:30+02:00", "04-30T00:30+02:00"]
    assert timing.upcoming(4, NEW_YEAR) == [at(f"2027-{text}") for text in expected]
    assert timing.next_after(at("2128-02-01")) == at("2128-02-29T00:30+01:00")


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago", "Europe/Berlin"])
@pytest.mark.parametrize("anchor", ["2027-01-31T23:30", "2027-03-01T00:30", "2027-02-28T23:30", "2027-02-01T00:30"])
def test_no_month_is_missed_where_the_zone_and_utc_disagree_on_it(zone, anchor):
    timing = every("1mo", zone, anchor=at(anchor))
    instants = timing.upcoming(26, NEW_YEAR)
    local = [instant.astimezone(parse_zone(zone)) for instant in instants]
    assert [(moment.month - local[0].month) % 12 for moment in local] == [number % 12 for number in range(26)]
    assert [timing.first_from(instant) for instant in instants] == instants


def test_months_treat_clock_changes_as_a_fixed_cron_time_does():
    gap = every("1mo", "America/New_York", anchor=at("2027-02-14T02:30:00.5-05:00"))
    assert gap.upcoming(2, at("2027-03-01")) == [at("2027-03-14T03:00-04:00"), at("2027-04-14T02:30:00.5-04:00")]
    repeat = every("12mo", "America/New_York", anchor=at("2021-11-07T01:30-05:00"))
    assert repeat.next_after(at("2021-01-01")) == at("2021-11-07T01:30-05:00")
    assert repeat.upcoming(2, NEW_YEAR) == [at("2027-11-07T01:30-04:00"), at("2028-11-07T01:30-05:00")]


@pytest.mark.parametrize("text", ["0", "999ms", "-5m", "0mo", "1201mo", "1.5mo", "1mo2d", "soon", "99999d", "1" * 201])
def test_bad_intervals_are_refused(text):
    with pytest.raises(InvalidSchedule) as caught:
        every(text)
    assert caught.value.field == "every"


@pytest.mark.parametrize(
    ("typed", "text", "reading"),
    [
        ("60", "60", "Every minute"),
        (" 1H  30m", "1h 30m", "Every 1 hour 30 minutes"),
        ("2w", "2w", "Every 14 days"),
        ("3  MO", "3 mo", "Every 3 months, on day 1, at 00:00"),
    ],
)
def test_interval_text_and_reading(typed, text, reading):
    assert (every(typed).text, every(typed).describe()) == (text, reading)


@pytest.mark.parametrize(("make", "text"), [(cron, "@monthly"), (every, "1mo")])
def test_start_and_end_are_inclusive(make, text):
    start, end, tick = at("2027-03-01"), at("2027-05-01"), timedelta.resolution
    assert make(text, start_at=start, end_at=end).upcoming(9, NEW_YEAR) == [start, at("2027-04-01"), end]
    assert make(text, start_at=start + tick, end_at=end - tick).upcoming(9, NEW_YEAR) == [at("2027-04-01")]
    assert make(text, end_at=end).next_after(end) is None
    assert list(make(text).between(start, end)) == [start, at("2027-04-01"), end]


@pytest.mark.parametrize(("make", "text"), [(cron, "@yearly"), (cron, "0 * 1 1 *"), (every, "12mo"), (every, "400d")])
def test_the_ends_of_the_calendar_do_not_overflow(make, text):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    timing = make(text, "Pacific/Auckland", start_at=first, end_at=last)
    assert timing.next_after(last) is None
    assert next(timing.between(first, last)) == timing.next_after(first)


def test_a_naive_moment_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        cron("@daily").next_after(NEW_YEAR.replace(tzinfo=None))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text() | st.text("0159.- mosdhw", max_size=6) | st.builds("{}mo".format, st.integers(-1, 1300)))
def test_any_interval_text_is_refused_or_steps_by_at_least_a_second(text):
    try:
        timing = every(text)
    except InvalidSchedule as error:
        assert error.cause.isprintable()
    else:
        assert timing.next_after(NEW_YEAR) >= NEW_YEAR + timedelta(seconds=1)
        assert timing.describe().startswith("Every ")
