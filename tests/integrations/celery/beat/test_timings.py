"""Converted crontabs beside Celery's own."""

import math
import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from celery import VERSION, Celery
from celery.schedules import crontab

from jobmaster.cron import timing_for
from jobmaster.integrations.celery.beat import timings

BERLIN = ZoneInfo("Europe/Berlin")
SECOND, NIGHT = timedelta(seconds=1), timedelta(hours=3)
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago"]
WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


class Beat:
    """Asks a crontab as beat does, on a clock of its own."""

    def __init__(self, zone, now, *columns):
        self.zone, self.now = zone, now
        self.app = Celery(set_as_current=False, fixups=[])
        self.app.conf.timezone = zone.key
        self.crontab = crontab(*columns, nowfun=lambda: self.now.astimezone(zone), app=self.app)

    def ours(self):
        fields = timings.of_schedule(self.app, self.crontab)
        assert fields.pop("time_zone") == self.zone.key
        return timing_for(**fields, every="", zone=self.zone, anchor=self.now)

    def runs(self, longest_sleep):
        last = self.now.astimezone(self.zone)
        while True:
            is_due, wait = self.crontab.is_due(last)
            if is_due:
                last = self.now.astimezone(self.zone)
                yield self.now
            # Early, because some versions do not allow for a clock change in what they say to wait.
            self.now += (
                wait - 7200 if wait > 7201 and longest_sleep > wait else max(min(wait, longest_sleep), 1)
            ) * SECOND


def any_column(chance, lowest, highest, names=None):
    def value():
        return chance.choice(names) if names and chance.random() < 0.5 else chance.randint(lowest, highest)

    def item():
        step = chance.randint(1, highest)
        return chance.choice([f"{value()}", f"{value()}-{value()}", f"{value()}-{value()}/{step}", f"*/{step}"])

    return chance.choice(
        ["*", "*", item(), f"{item()},{item()}", chance.sample(range(lowest, highest + 1), chance.randint(1, 5))]
    )


def is_near_a_clock_change(instant, zone):
    return (instant - NIGHT).astimezone(zone).utcoffset() != (instant + NIGHT).astimezone(zone).utcoffset()


def test_a_converted_crontab_gives_celerys_own_instants():
    chance, compared = random.Random(20), 0
    for _ in range(300):
        zone, start = ZoneInfo(chance.choice(ZONES)), datetime(2027, 1, 1, 0, 0, 7, tzinfo=UTC)
        start += timedelta(minutes=chance.randrange(4 * 365 * 24 * 60))
        ranges = [(0, 59), (0, 23), (0, 6, WEEKDAYS), (1, 28), (1, 12)]
        columns = [any_column(chance, *bounds) for bounds in ranges]
        beat = Beat(zone, start, *columns)
        ours, last = beat.ours(), start
        for theirs in islice(beat.runs(longest_sleep=math.inf), 12):
            expected = ours.next_after(last)
            if not any(is_near_a_clock_change(instant, zone) for instant in (last, theirs, expected)):
                assert theirs == expected, (columns, zone, last)
                compared += 1
            last = theirs
    assert compared > 3300


@pytest.mark.parametrize(
    ("given", "cron", "match_both_days"),
    [
        (crontab(), "* * * * *", False),
        (crontab("*/15"), "*/15 * * * *", False),
        (crontab("*/15", "9-17", "mon-fri"), "0-45/15 9-17 * * 1-5", False),
        (crontab(0, "*/2"), "0 0-22/2 * * *", False),
        (crontab(0, "22-2", "fri-sun"), "0 0-2,22,23 * * 0,5,6", False),
        (crontab(0, 9, "mon", "1-7"), "0 9 1-7 * 1", True),
        (crontab(0, 0, day_of_month="29-31", month_of_year="*/3"), "0 0 29-31 */3 *", False),
    ],
)
def test_it_is_written_as_a_person_would(given, cron, match_both_days):
    assert timings.of_crontab(given) == {"cron": cron, "match_both_days": match_both_days}


SPRING, AUTUMN = datetime(2027, 3, 27, 22, 0, 7, tzinfo=UTC), datetime(2027, 10, 30, 22, 0, 7, tzinfo=UTC)
IS_OLD = VERSION < (5, 5)


# The worked examples of the documentation.
@pytest.mark.parametrize(
    ("night", "minute", "hour", "only_beat", "only_ours"),
    [
        (SPRING, 30, 2, [] if IS_OLD else ["03:30 CEST"], [] if IS_OLD else ["03:00 CEST"]),
        (SPRING, 30, "1-3", [], [] if IS_OLD else ["03:00 CEST"]),
        (SPRING, 30, "*", ["03:00 CEST"] if IS_OLD else [], []),
        (SPRING, 0, "*/2", [], []),
        (SPRING, "*/20", 2, [], []),
        (SPRING, "*/20", "*", [], []),
        (AUTUMN, 30, 2, [], []),
        (AUTUMN, 0, "*/2", [], []),
        (AUTUMN, "*/20", 2, [], []),
        (AUTUMN, "*/20", "*", [], ["02:00 CET", "02:20 CET", "02:40 CET"]),
    ],
)
def test_the_differences_when_the_clocks_change(night, minute, hour, only_beat, only_ours):
    beat, morning, theirs = Beat(BERLIN, night, minute, hour), night + timedelta(hours=8), set()
    ours = {f"{instant.astimezone(BERLIN):%H:%M %Z}" for instant in beat.ours().between(night, morning)}
    for instant in beat.runs(longest_sleep=300):
        if instant > morning:
            break
        theirs.add(f"{instant.astimezone(BERLIN):%H:%M %Z}")
    assert (sorted(theirs - ours), sorted(ours - theirs)) == (only_beat, only_ours)
