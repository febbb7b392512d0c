import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmaster.cron.fields import HOURS, MONTHS, WEEKDAYS, expand
from jobmaster.exceptions import InvalidSchedule
from tests.cron.timings import NEW_YEAR, at, cron

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_list(case):
    if case.get("invalid"):
        with pytest.raises(InvalidSchedule) as caught:
            cron(case["expression"])
        assert caught.value.field == "cron"
    else:
        timing = cron(case["expression"], case["timezone"])
        assert timing.upcoming(len(case["next"]), at(case["after"])) == [at(text) for text in case["next"]]


@pytest.mark.parametrize(
    ("expression", "dates"),
    [
        ("0 9 ? * mon", "01-04 01-11 01-18"),
        ("0 9 ? * 1", "01-04 01-11 01-18"),
        ("0 9 15 * ?", "01-15 02-15 03-15"),
        ("0 9 L * *", "01-31 02-28 03-31 04-30"),
        ("0 9 1,L * *", "01-01 01-31 02-01 02-28"),
        ("0 9 L-2 * *", "01-29 02-26 03-29"),
        ("0 9 30-L * *", "01-30 01-31 03-30"),
        ("0 9 LW * *", "01-29 02-26 03-31"),
        ("0 9 15W 5,8,9 *", "05-14 08-16 09-15"),
        ("0 9 W15 5,8,9 *", "05-14 08-16 09-15"),
        ("0 9 1W 5 *", "05-03"),
        ("0 9 31W * *", "01-29 03-31 05-31"),
        ("0 9 * * 5#3", "01-15 02-19 03-19"),
        ("0 9 * * fri#5", "01-29 04-30 07-30"),
        ("0 9 * * 7#1", "01-03 02-07 03-07"),
        ("0 9 * * 5L", "01-29 02-26 03-26"),
        ("0 9 * * L5", "01-29 02-26 03-26"),
        ("0 9 * * friL,mon#1", "01-04 01-29 02-01 02-26"),
        ("0 9 13 * fri#2", "01-08 01-13 02-12 02-13"),
        ("0 9 */2 * mon", "01-11 01-25 02-01"),
        ("0 0 9 ? * FRI#3", "01-15 02-19"),
        ("0 0 9 * * 1", "01-04 01-11"),
    ],
)
def test_day_fields(expression, dates):
    expected = [at(f"2027-{date}T09:00") for date in dates.split()]
    assert cron(expression).upcoming(len(expected), NEW_YEAR) == expected
    assert cron(expression).describe().startswith("At 09:00")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 2 * * Sunday", "0 2 * * 0"),
        ("0 2 * * Tues,THURSDAY-saturday", "0 2 * * 2,4-6"),
        ("0 2 * * fridayL,Monday#1 # twice a month", "0 2 * * 5L,1#1"),
        ("0 0 1 January,july-Sept *", "0 0 1 1,7-9 *"),
        ("0 0 12 1/1 * ? *", "0 12 * * *"),
        ("0 0 12 ? 1/1 MON#1 *", "0 12 * * 1#1"),
        ("# at night\n0 2 * * * #nightly, 2 o'clock\n", "0 2 * * *"),
    ],
)
def test_other_spellings_mean_the_same(written, plain):
    assert cron(written).upcoming(20, NEW_YEAR) == cron(plain).upcoming(20, NEW_YEAR)


def test_six_fields_put_the_seconds_first():
    expected = [at("2027-01-01T09:05:10"), at("2027-01-01T09:05:40"), at("2027-01-02T09:05:10")]
    assert cron("10,40 5 9 * * *").upcoming(3, NEW_YEAR) == expected


def test_the_rarest_day_is_found():
    assert cron("* * * feb mon#5").next_after(at("2072-03-01")) == at("2112-02-29")


@pytest.mark.parametrize(("field", "low", "high"), [(WEEKDAYS, 0, 7), (MONTHS, 1, 12), (HOURS, 0, 23)])
def test_every_range_and_step_means_what_it_does_in_debian(field, low, high):
    def values(first, last, step):
        return tuple(sorted({value % 7 if field is WEEKDAYS else value for value in range(first, last + 1, step)}))

    for step in (1, 2, 3, 5, 7):
        assert expand(field, f"*/{step}") == values(low, high, step)
        for first in range(low, high + 1):
            assert expand(field, f"{first}/{step}") == values(first, high, step)
            for last in range(first, high + 1):
                assert expand(field, f"{first}-{last}/{step}") == values(first, last, step), (first, last, step)


def test_named_and_wrapping_ranges():
    assert expand(MONTHS, "jan-jan") == expand(MONTHS, "01-jan") == (1,)
    assert expand(WEEKDAYS, "sun-sun") == (0,)
    assert expand(WEEKDAYS, "fri-mon") == (0, 1, 5, 6)
    assert expand(HOURS, "22-2") == (0, 1, 2, 22, 23)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 12 ? * 2", "Quartz and Spring"),
        ("0 0 12 ? * 2-6", "Quartz and Spring"),
        ("0 0 12 ? * mon,6", "Quartz and Spring"),
        ("0 0 12 ? * 6#3", "Quartz and Spring"),
        ("0 0 12 ? * 6L", "Quartz and Spring"),
        ("0 0 12 * * * 2030", "year field"),
        ("H * * * *", "random and hashed"),
        ("0 R(0-5) * * *", "random and hashed"),
        ("0 24 * * *", "'24' is not valid in the hour field"),
        ("60 * * * * *", "second field"),
        ("? * * * *", "minute field"),
        ("1,,2 * * * *", "minute field"),
        ("5-5/0 * * * *", "minute field"),
        ("0 0 * * 8", "weekday field"),
        ("0 0 * * 1#6", "weekday field"),
        ("0 0 * * L", "weekday field"),
        ("0 0 32W * *", "day-of-month field"),
        ("0 0 30W 2 *", "never fires"),
        ("0 0 30 2 */2", "never fires"),
        ("0 0 */31 * mon#2", "never fires"),
        ("@fortnightly", "@hourly"),
        ("@every", "needs a duration"),
        ("0 0 12 ? * 2 *", "Quartz and Spring"),
        ("0 0 12 * * 2 *", "Quartz and Spring"),
        ("0 9 * * ? *", "AWS EventBridge's dialect"),
        ("0 9 ? * MON-FRI *", "write '0 9 * * mon-fri'"),
        ("0 9 ? * 2-6 *", "name the weekdays"),
        ("cron(0 9 * * ? *)", "AWS EventBridge's dialect"),
        ("0 2 * * fri #2", "weekday field"),
        ("0 2 * * monsoon", "weekday field"),
        ("CRON_TZ=PST 0 9 * * *", "America/Los_Angeles"),
        ("0," * 100 + "0 * * * *", "at most 200"),
    ],
)
def test_refusals_name_the_cause(expression, cause):
    with pytest.raises(InvalidSchedule) as caught:
        cron(expression)
    assert caught.value.field == "cron"
    assert cause in caught.value.cause


def test_an_expression_that_names_only_skipped_times_is_refused_in_that_zone():
    assert cron("*/30 2 * mar sun#2", "Europe/Berlin").next_after(NEW_YEAR) == at("2027-03-14T01:00")
    with pytest.raises(InvalidSchedule, match="America/New_York skip"):
        cron("*/30 2 * mar sun#2", "America/New_York")


def test_text_is_normalised():
    assert cron("\ufeff 0  9\t* *\xa0MON-Fri\r\n").text == "0 9 * * mon-fri"
    assert cron(" @Daily").text == "@daily"


@pytest.mark.parametrize(
    ("expression", "reading"),
    [
        ("0 19 * * mon-fri", "At 19:00, Monday through Friday"),
        ("30 0 12 * * *", "At 12:00:30"),
        ("0 0 12 ? * mon", "At 12:00, only on Monday"),
        ("*/5 * * * * *", "Every 5 seconds"),
        ("@hourly", "Every hour"),
        ("0 0 1,15 * 1", "At 00:00, on day 1 and 15 of the month, or on Monday"),
        ("0 0 13 * fri#2", "At 00:00, on day 13 of the month, or on the second Friday of the month"),
        ("0 0 15W * friL", "At 00:00, on the weekday nearest day 15 of the month, or on the last Friday of the month"),
        ("0 0 */2 * 1", "At 00:00, every 2 days, only on Monday"),
        ("*/40 * * * *", "At 0 and 40 minutes past the hour"),
        ("0/40 * * * *", "At 0 and 40 minutes past the hour"),
        ("20/15 * * * *", "At 20, 35, and 50 minutes past the hour"),
        ("0 0 */45 * *", "At 00:00, on day 1 of the month"),
        ("0 0 1-31/45 * *", "At 00:00, on day 1 of the month"),
        ("0 0 */10 * mon", "At 00:00, on day 1, 11, 21, and 31 of the month, only on Monday"),
        ("0 0 1/10 * mon", "At 00:00, on day 1, 11, 21, and 31 of the month, or on Monday"),
        ("0 0 1 2/5 *", "At 00:00, on day 1 of the month, only in February, July, and December"),
        ("0 0 12 1/1 * ? *", "At 12:00"),
        ("0 0 * * */3", "At 00:00, only on Sunday, Wednesday, and Saturday"),
        ("0 0 * * friL", "At 00:00, on the last Friday of the month"),
        ("05 * * * 0,*", "At 5 minutes past the hour"),
        ("0 0/12,5 * * *", "At 00:00, 05:00 and 12:00"),
    ],
)
def test_describe(expression, reading):
    assert cron(expression).describe() == reading


def field_of(*values):
    value = st.sampled_from(values)
    step = st.sampled_from(["", "", "", "/1", "/2", "/7", "/99"])
    item = st.one_of(st.just("*"), value, st.builds("{}-{}".format, value, value))
    return st.lists(st.builds("{}{}".format, item, step), min_size=1, max_size=2).map(",".join)


PLAUSIBLE = st.tuples(
    st.just("") | field_of("0", "30", "59"),
    field_of("0", "05", "59"),
    field_of("0", "9", "23"),
    field_of("1", "15", "31") | st.sampled_from(["?", "L", "LW", "L-3", "15W", "1,L", "1W,15W", "20-L", "5,LW"]),
    field_of("1", "feb", "12"),
    field_of("0", "7", "3", "sun", "sat") | st.sampled_from(["?", "5L", "L5", "7#2", "mon#1,friL", "1,5#2", "sunL"]),
).map(" ".join)
NOISE = st.lists(st.text("0179*/-,?#lwhr()jan٣²\0", min_size=1, max_size=4) | st.just("*"), min_size=5, max_size=6)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(PLAUSIBLE | NOISE.map(" ".join) | st.text())
def test_any_text_is_refused_or_fires_and_has_a_reading(text):
    try:
        timing = cron(text)
    except InvalidSchedule as error:
        assert error.field == "cron"
        assert error.cause.isprintable()
    else:
        assert timing.next_after(NEW_YEAR) > NEW_YEAR
        assert timing.describe()


def test_importing_the_package_loads_neither_cron_library():
    code = "import sys, jobmaster.cron; print({'croniter', 'cron_descriptor'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert output.strip() == "set()"
