from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from jobmaster.values.moments import parse_moment

TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.fixture(autouse=True)
def _in_tokyo():
    with timezone.override(TOKYO):
        yield


@pytest.mark.parametrize(
    "text",
    [
        "2030-01-31 09:00",
        " \ufeff2030-01-31t09:00 ",
        "2030-01-31T01:00+01:00",
        "2030-01-31 00:00 utc",
        "2030-01-31 UTC",
        "2030-01-31 01:00 europe/berlin",
        "2030-01-31T00:00:00Z",
        "2030-1-31 9:00",
    ],
)
def test_a_time_is_in_the_current_zone_unless_it_names_another(text):
    assert parse_moment(text) == datetime(2030, 1, 31, tzinfo=UTC)


def test_a_date_as_an_end_includes_its_day():
    assert parse_moment("2030-01-31", is_end=True) == parse_moment("2030-02-01") == datetime(2030, 2, 1, tzinfo=TOKYO)


def test_days_and_times_of_day_are_those_of_the_zone():
    before = timezone.localdate()
    today, yesterday, morning = map(parse_moment, ("Today", "yesterday 8:30", "08:30"))
    assert {today.date(), yesterday.date() + timedelta(days=1), morning.date()} <= {before, timezone.localdate()}
    assert [f"{moment:%H:%M %z}" for moment in (today, yesterday, morning)] == ["00:00 +0900", *["08:30 +0900"] * 2]


@pytest.mark.parametrize("text", ["2h", "2 hours ago", "-120m"])
def test_a_duration_is_that_long_ago(text):
    assert timezone.now() <= parse_moment(text) + timedelta(hours=2) <= timezone.now()


@pytest.mark.parametrize(
    "text", ["30", "soon", "25:00", "2030-02-30", "9999-12-31", "0001-01-01", "8:30 Mars/Base", " "]
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="such as 2h"):
        parse_moment(text, is_end=True)
