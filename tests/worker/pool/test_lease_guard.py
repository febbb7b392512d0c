import pytest

from jobmaster.values.attempts import Ending
from jobmaster.worker.pool.lease_guard import LeaseGuard
from tests.worker.stand_ins import Runner, made_up_claim


@pytest.fixture
def lane(site):
    return site().enqueue("a")


def running(lane, clock, stop_grace):
    lane.runners.append(Runner(lane, clock))
    lane.runners[-1].give([made_up_claim(clock.now, stop_grace=stop_grace)], 0)
    return lane.runners[-1]


@pytest.mark.parametrize(("stop_grace", "notice"), [(0, 1.25), (1, 1.25), (10, 10.25), (3600, 22.5)])
def test_a_job_has_its_grace_as_far_as_the_lease_allows_and_is_dead_before_its_end(lane, clock, stop_grace, notice):
    runner, guard, lease_ends = running(lane, clock, stop_grace), LeaseGuard(), clock.now + 60
    now, stopped_at = clock.now, None
    while True:
        again = guard.step(now, lease_ends, [lane])
        stopped_at = stopped_at or (runner.stopped_for and now)
        if runner.is_dead:
            break
        now = again
    assert runner.stopped_for == Ending.INTERRUPTED
    assert (lease_ends - stopped_at, lease_ends - now) == pytest.approx((notice, 0.25))


def test_a_late_renewal_spares_the_jobs(lane, clock):
    runner, guard, lease_ends = running(lane, clock, 1), LeaseGuard(), clock.now + 60
    guard.step(clock.advance(58), lease_ends, [lane])
    guard.step(clock.advance(5), lease_ends + 58, [lane])
    assert (runner.stopped_for, runner.is_dead) == (None, False)


def test_after_a_freeze_jobs_have_one_second_whatever_their_grace(lane, clock):
    runner, guard, lease_ends = running(lane, clock, 30), LeaseGuard(), clock.now + 60
    kill_at = guard.step(clock.advance(100), lease_ends, [lane])
    assert (runner.stopped_for, runner.is_dead, kill_at) == (Ending.INTERRUPTED, False, clock.now + 1)
    guard.step(kill_at, lease_ends, [lane])
    assert runner.is_dead
