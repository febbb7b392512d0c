import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tests.cron.timings import at, cron

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
# Ordinary hours, half an hour, two hours, changes at midnight and at 02:45, and a whole day skipped.
ZONES = [
    ("America/New_York", 2027),
    ("Europe/Dublin", 2027),
    ("Australia/Lord_Howe", 2027),
    ("Antarctica/Troll", 2025),
    ("America/Santiago", 2025),
    ("America/Havana", 2025),
    ("Pacific/Chatham", 2027),
    ("Pacific/Apia", 2011),
]
MINUTE_FIELDS = {
    "*": range(60),
    "*/20": [0, 20, 40],
    "0": [0],
    "30": [30],
    "15,45": [15, 45],
    "59": [59],
    "0-59/10": range(0, 60, 10),
}
HOUR_FIELDS = {"*": range(24), "*/2": range(0, 24, 2), "0-3": range(4), "0-23": range(24)}
HOUR_FIELDS |= {str(hour): [hour] for hour in (0, 1, 2, 3, 23)}
WEEKDAY_FIELDS = {"*": range(1, 8), "sun": [7], "fri,sat": [5, 6]}


def days_with_a_change(zone, year):
    days = [datetime(year, 1, 1, tzinfo=UTC) + DAY * number for number in range(366)]
    found = [a for a, b in pairwise(days) if a.astimezone(zone).utcoffset() != b.astimezone(zone).utcoffset()]
    assert found
    return found


def walk(clock, minute, hour, weekday):
    """Watch the clock, minute by minute, as a cron daemon does."""

    def matches(wall):
        return (
            wall.minute in MINUTE_FIELDS[minute]
            and wall.hour in HOUR_FIELDS[hour]
            and wall.isoweekday() in WEEKDAY_FIELDS[weekday]
        )

    if "*" in minute + hour:
        return [instant for instant, wall in clock if matches(wall)]
    fired = []
    reached = clock[0][1] - MINUTE
    for instant, wall in clock:
        due = False
        while reached < wall:
            reached += MINUTE
            due |= matches(reached)
        if due:
            fired.append(instant)
    return fired


@pytest.mark.parametrize(("name", "year"), ZONES)
def test_agrees_with_a_walk_over_real_time(name, year):
    zone, chance = ZoneInfo(name), random.Random(name)
    for day in days_with_a_change(zone, year):
        instants = [day - DAY + MINUTE * number for number in range(3 * 1440)]
        clock = [(instant, instant.astimezone(zone).replace(tzinfo=None)) for instant in instants]
        change = next(b[0] for a, b in pairwise(clock) if b[1] - a[1] != MINUTE)
        for _ in range(14):
            minute, hour, weekday = (
                chance.choice(list(field)) for field in (MINUTE_FIELDS, HOUR_FIELDS, WEEKDAY_FIELDS)
            )
            timing = cron(f"{minute} {hour} * * {weekday}", name)
            expected = walk(clock, minute, hour, weekday)
            assert list(timing.between(instants[0], instants[-1])) == expected, timing.text
            probes = [change + timedelta(seconds=chance.uniform(-8000, 8000)) for _ in range(8)]
            for probe in [*probes, change, change - timedelta.resolution]:
                if following := next((instant for instant in expected if instant > probe), None):
                    assert timing.next_after(probe.astimezone(zone)) == following, (timing.text, probe)


@pytest.mark.parametrize(("name", "year"), ZONES)
def test_next_is_always_later_and_in_utc(name, year):
    zone = ZoneInfo(name)
    expressions = ["* * * * * *", "* 0-59 0-3 * * *", "*/7 * * * *", "45 1 * * *", "15 2 * * *", "@daily", "@monthly"]
    for day in days_with_a_change(zone, year):
        for timing in (cron(expression, name) for expression in expressions):
            for moment in (day + HOUR / 2 * number for number in range(52)):
                following = timing.next_after(moment.astimezone(zone))
                assert following > moment, timing.text
                assert following.tzinfo is UTC


def test_a_distant_repeated_hour_is_found_on_both_passes():
    timing = cron("*/60 1 7 nov *", "America/New_York")
    assert timing.upcoming(3, at("2027-01-01")) == [at("2027-11-07T05"), at("2027-11-07T06"), at("2028-11-07T06")]


def test_seconds_of_a_fixed_time_in_a_gap_fire_once():
    timing = cron("*/20 30 2 * * *", "America/New_York")
    assert timing.upcoming(2, at("2027-03-14")) == [at("2027-03-14T07:00"), at("2027-03-15T06:30")]
