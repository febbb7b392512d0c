import random
from datetime import timedelta

import pytest

from jobmaster.cron import Dropped, Plan, Timing, plan_due
from jobmaster.cron.misfires import COUNT_LIMIT
from tests.cron.timings import NEW_YEAR, at, cron, every

SECOND = timedelta(seconds=1)
NOON = at("2027-01-01T12:00")


def plan(timing, cursor, now, misfire="latest", max_catch_up=100, grace=5 * SECOND):
    return plan_due(timing, cursor=cursor, now=now, grace=grace, misfire=misfire, max_catch_up=max_catch_up)


def test_a_short_outage_still_runs_the_instant_under_its_own_label():
    assert plan(cron("0 12 * * *"), NOON, NOON + 20 * SECOND) == Plan([NOON], None, at("2027-01-02T12:00"))


@pytest.mark.parametrize("seconds_past", [2, 30])
def test_six_hours_down_gives_one_run_and_one_record(seconds_past):
    six = at("2027-01-01T18:00")
    assert plan(cron("* * * * *"), NOON, six + seconds_past * SECOND) == Plan(
        [six], Dropped(360, NOON, at("2027-01-01T17:59"), exact=True), at("2027-01-01T18:01")
    )


def test_the_grace_includes_its_end():
    assert plan(cron("@hourly"), NOON, NOON + 5 * SECOND, "skip").fire == [NOON]
    late = plan(cron("@hourly"), NOON, NOON + 5 * SECOND + timedelta.resolution, "skip")
    assert (late.fire, late.dropped) == ([], Dropped(1, NOON, NOON, exact=True))


@pytest.mark.parametrize("timing", [cron("@hourly"), every("1h")])
def test_a_cursor_that_the_rule_does_not_name_is_still_dealt_with(timing):
    cursor = NOON + 600 * SECOND
    assert plan(timing, cursor, cursor + SECOND).fire == [cursor]
    assert plan(timing, cursor, cursor + 60 * SECOND, "skip").dropped == Dropped(1, cursor, cursor, exact=True)
    assert plan(timing, cursor, at("2027-01-01T14:30"), "skip").dropped.count == 3


def test_nothing_fires_early_or_outside_the_bounds():
    assert plan(cron("@hourly"), NOON, NOON - SECOND) == Plan([], None, NOON)
    assert plan(cron("@hourly", end_at=NOON - SECOND), NOON, NOON) == Plan([], None, None)
    assert plan(cron("@hourly", start_at=NOON + SECOND), NOON, NOON) == Plan([], None, at("2027-01-01T13:00"))


@pytest.mark.parametrize(
    ("make", "text", "span"),
    [
        (cron, "* * * * * *", 100),
        (cron, "*/20 * * * *", 100_000),
        (cron, "*/15 0,30 1,2 * * *", 300_000),
        (cron, "0 9 * * mon-fri", 3_000_000),
        (every, "1.5s", 100),
        (every, "7h", 1_000_000),
        (every, "1mo", 90_000_000),
    ],
)
def test_policies_agree_with_listing_every_instant(make, text, span):
    chance = random.Random(text)
    for _ in range(80):
        start = at(chance.choice(["2027-03-13T20:00", "2027-11-06T20:00"]))
        cursor = make(text, "America/New_York").next_after(start)
        end_at = chance.choice([None, None, cursor + chance.randrange(span) * SECOND])
        timing = make(text, "America/New_York", end_at=end_at)
        now = cursor + chance.randrange(chance.choice([10, span, span])) * SECOND
        grace = chance.choice([1, 5, span // 10]) * SECOND
        misfire, limit = chance.choice(["skip", "latest", "catch_up"]), chance.choice([0, 1, 3, 1000])

        due = list(timing.between(cursor, now))
        fire = [instant for instant in due if now - instant <= grace]
        late = due[: len(due) - len(fire)]
        if misfire == "latest" and not fire:
            fire = [late.pop()]
        if misfire == "catch_up":
            fire = [late.pop() for _ in range(min(limit, len(late)))][::-1] + fire
        dropped = Dropped(len(late), late[0], late[-1], exact=True) if late else None
        assert plan(timing, cursor, now, misfire, limit, grace) == Plan(fire, dropped, timing.next_after(now))


@pytest.mark.parametrize(("timing", "exact"), [(cron("* * * * * *", "Europe/Berlin"), False), (every("1s"), True)])
def test_a_year_down_takes_about_as_many_steps_as_a_day(timing, exact):
    def steps_after(days):
        steps = []

        class Counted(Timing):
            def first_from(self, moment):
                steps.append(moment)
                return super().first_from(moment)

        now = NEW_YEAR + timedelta(days=days)
        result = plan(Counted(timing.text, timing.rule), NEW_YEAR, now, "catch_up")
        assert result.fire == [now - number * SECOND for number in range(105, -1, -1)]
        count = days * 86400 - 105 if exact else COUNT_LIMIT + 1
        assert result.dropped == Dropped(count, NEW_YEAR, now - 106 * SECOND, exact)
        return len(steps)

    assert steps_after(365) < 1.2 * steps_after(1)
