import pytest

from jobmaster.values.attempts import Ending
from tests.worker.stand_ins import made_up_claim


def flowing(site, size=2):
    """A lane whose jobs have been found to take a millisecond."""
    lane = site.enqueue("a", count=10_000, size=size)
    for _ in range(8):
        site.step(0.001)
        site.finish(each_took=0.001)
    site.step()
    return lane


def test_long_jobs_are_claimed_only_for_free_runners(site):
    site = site()
    lane = site.enqueue("a")
    for _ in range(3):
        site.step(1)
        assert ([len(runner.jobs) for runner in site.alive], len(lane.buffer)) == ([1] * 4, 0)
        site.finish()


def test_short_jobs_are_claimed_ahead_and_queued_in_the_runners(site):
    site = site()
    lane = flowing(site)
    assert all(len(runner.jobs) > 5 for runner in site.alive)
    assert lane.buffer
    assert site.pool.spare_time == pytest.approx(0.03, abs=0.002)


def test_jobs_that_have_waited_for_a_runner_go_back(site):
    site = site()
    lane = flowing(site)
    waiting = list(lane.buffer)
    site.step(0.09)
    assert site.handed_back == []
    site.step(0.02)
    assert set(waiting) <= set(site.handed_back)


def test_quick_jobs_that_free_runners_are_about_to_take_stay(site):
    site = site()
    lane = flowing(site)
    while site.running:
        site.finish(each_took=0.001)
    assert len(lane.buffer) > len(lane.runners)
    lane.dispatch(site.clock.advance(0.11))
    assert site.handed_back == []


def test_after_a_freeze_no_claimed_job_is_started(site):
    site = site()
    lane = site.enqueue("a", count=1)
    site.pool.step(site.clock.now)
    lane.take([frozen := made_up_claim(site.clock.now, "a")], site.clock.now)
    lane.dispatch(site.clock.advance(4))
    assert (site.handed_back, site.running) == ([frozen], {})


def test_jobs_that_arrive_after_the_lane_has_lost_its_turn_go_back(site):
    site = site()
    site.enqueue("a", count=0).take([late := made_up_claim(site.clock.now, "a")], site.clock.now)
    assert site.handed_back == [late]


def test_a_job_with_a_recorded_start_reserves_an_idle_runner_and_is_not_queued(site):
    site = site()
    lane, now = site.enqueue("a", size=2), site.clock.now
    site.pool.step(now)
    lane.take(claims := [made_up_claim(now, "a", is_last_attempt=True) for _ in range(3)], now)
    lane.dispatch(now)
    assert site.reserved == list(zip(claims, lane.runners, strict=False))
    assert (list(lane.buffer), site.running, lane.room(now, 500)) == (claims[2:], {}, 0)


def test_a_recorded_start_that_comes_back_is_undone_and_the_rest_stay_first_in_line(site):
    site = site()
    lane, now = site.enqueue("a"), site.clock.now
    recorded, plain, later = made_up_claim(now, is_last_attempt=True), made_up_claim(now), made_up_claim(now)
    lane.buffer.append(later)
    lane.returned([recorded, plain])
    assert (site.handed_back, list(lane.buffer)) == ([recorded], [plain, later])


def test_dropping_stops_a_running_job_and_hands_back_a_queued_one(site):
    site = site()
    lane = flowing(site)
    first, second = lane.runners
    running, queued = first.jobs[0], second.jobs[2]
    lane.drop({running, queued}, Ending.CANCELLED, "Cancelled.", site.clock.now)
    assert (first.stopped_for, second.stopped_for, site.handed_back) == (Ending.CANCELLED, None, [queued])


def test_a_runner_beyond_the_lanes_share_gets_no_more_jobs(site):
    site = site(cap=2)
    kept, surplus = flowing(site).runners
    site.enqueue("b")
    del kept.jobs[1:], surplus.jobs[1:]
    site.step()
    assert len(kept.jobs) > len(surplus.jobs) == 1


def test_the_time_that_its_claim_took_to_commit_does_not_make_a_job_stale(site, clock):
    site = site()
    lane = site.enqueue("default", count=1, size=1)
    site.step()
    lane.time_claim(0.4, 0.3)
    lane.take([made_up_claim(clock.now - 0.3) for _ in range(5)], clock.now)
    site.step(0.05)
    assert site.handed_back == []
    site.step(0.1)
    assert len(site.handed_back) == 5


def test_outcomes_that_are_gathered_are_all_passed_on_at_the_end(site):
    site = site()
    lane = site.enqueue("a", count=4)
    site.step()
    with lane.gathering_outcomes():
        site.finish()
        assert site.outcomes == []
    assert len(site.outcomes) == 4
