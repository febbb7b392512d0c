from datetime import timedelta
from itertools import permutations

import pytest

from jobmaster.cron import parse_zone, rezone
from tests.cron.timings import at, cron, every

LOS_ANGELES, AUCKLAND = "America/Los_Angeles", "Pacific/Auckland"
NOW = at("2027-03-31T20:00")


def move(old, new, now=NOW):
    return rezone(old, new, cursor=old.next_after(now), now=now)


def test_moving_east_keeps_the_april_run_that_has_gone_by_there():
    new = cron("@monthly", AUCKLAND)
    assert move(cron("@monthly", LOS_ANGELES), new) == at("2027-04-01T00:00+13:00") < NOW
    assert new.next_after(NOW) == at("2027-05-01T00:00+12:00")


def test_moving_west_does_not_repeat_april():
    assert move(cron("@monthly", AUCKLAND), cron("@monthly", LOS_ANGELES)) == at("2027-05-01T00:00-07:00")


@pytest.mark.parametrize(("source", "target"), list(permutations([LOS_ANGELES, AUCKLAND, "Asia/Kolkata"], 2)))
def test_a_daily_time_keeps_its_pending_date_at_any_hour(source, target):
    old, new = cron("30 9 * * *", source), cron("30 9 * * *", target)
    for now in (NOW + timedelta(hours=hours) for hours in range(120)):
        pending = old.next_after(now).astimezone(parse_zone(source))
        assert move(old, new, now) == pending.replace(tzinfo=parse_zone(target))


@pytest.mark.parametrize(("source", "target"), list(permutations([LOS_ANGELES, AUCKLAND])))
def test_calendar_months_keep_their_count(source, target):
    old, new = (every("1mo", zone, anchor=at("2026-12-31T19:00")) for zone in (source, target))
    before, after = (timing.upcoming(12, at("2026-12-01")) for timing in (old, new))
    for pending, expected in zip(before, after, strict=True):
        assert move(old, new, pending - timedelta(minutes=1)) == expected


def test_a_time_that_was_waiting_for_a_gap_to_end_is_not_lost():
    old, new = cron("30 2 * * *", "America/New_York"), cron("30 2 * * *", "America/Phoenix")
    assert move(old, new, at("2027-03-14")) == at("2027-03-14T02:30-07:00")
    assert move(new, old, at("2027-03-14")) == at("2027-03-14T03:00-04:00")


def test_a_moved_time_does_not_collide_with_an_instant_that_has_run():
    old, new = cron("0 9,12 * * *", LOS_ANGELES), cron("0 9,12 * * *", "America/New_York")
    nine = at("2027-06-01T09:00-07:00")
    assert move(old, new, nine + timedelta(hours=1)) == nine + timedelta.resolution


@pytest.mark.parametrize(("source", "target"), list(permutations([LOS_ANGELES, AUCKLAND])))
@pytest.mark.parametrize(("make", "text"), [(cron, "*/15 * * * *"), (every, "15m")])
def test_real_time_neither_pauses_nor_bursts(make, text, source, target):
    old, new = make(text, source), make(text, target)
    assert move(old, new) == NOW + timedelta(minutes=15)
    assert rezone(old, new, cursor=NOW, now=NOW + timedelta(seconds=1)) == NOW


def test_an_instant_that_moves_past_the_end_is_gone():
    end_at = at("2027-04-30T13:00")
    assert move(cron("@monthly", AUCKLAND, end_at=end_at), cron("@monthly", LOS_ANGELES, end_at=end_at)) is None
