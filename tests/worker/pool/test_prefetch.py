import pytest

from jobmaster.values.attempts import Ending
from jobmaster.worker.pool.prefetch import Prefetch
from jobmaster.worker.pool.runner_handle import SLOW
from tests.worker.stand_ins import made_up_claim


def record(prefetch, now, count, each_took):
    claims = [made_up_claim(now).end(Ending.SUCCEEDED, now) for _ in range(count)]
    for claim in claims:
        claim.started_at = now - each_took
    prefetch.record(claims)
    return prefetch


def test_nothing_is_held_ahead_until_a_job_has_finished(clock):
    prefetch = Prefetch()
    assert (prefetch.look_ahead(4, clock.now), prefetch.queue_depth, prefetch.time_for(10)) == (0, 1, 0)


def test_it_holds_what_the_runners_start_in_sixty_milliseconds(clock):
    prefetch = record(Prefetch(), clock.now, 500, 0.001)
    assert prefetch.look_ahead(4, clock.now) == pytest.approx(240, abs=4)
    assert (prefetch.queue_depth, prefetch.time_for(10)) == (29, pytest.approx(0.01, rel=0.02))


def test_nothing_is_queued_behind_jobs_so_slow_that_it_would_be_taken_back(clock):
    assert record(Prefetch(), clock.now, 500, SLOW).queue_depth == 1


def test_one_quick_job_is_not_taken_for_a_backlog(clock):
    assert record(Prefetch(), clock.now, 1, 0.0001).look_ahead(4, clock.now) == 2


def test_it_stops_looking_ahead_when_jobs_stop_finishing(clock):
    assert record(Prefetch(), clock.now, 500, 0.001).look_ahead(4, clock.advance(1)) == 0


def test_short_jobs_soon_make_up_for_a_very_long_one(clock):
    prefetch = record(record(Prefetch(), clock.now, 500, 0.001), clock.now, 1, 3600)
    assert prefetch.queue_depth == 1
    assert record(prefetch, clock.now, 60, 0.001).queue_depth > 10


def test_of_jobs_that_each_wait_for_a_commit_it_holds_no_more_than_have_just_finished():
    prefetch = Prefetch()
    prefetch.record([made_up_claim(0, is_last_attempt=True).end(Ending.SUCCEEDED, 0) for _ in range(200)])
    assert prefetch.look_ahead(4, 0) == 200


def test_a_slow_claim_makes_up_for_the_quick_ones_that_there_would_have_been(clock):
    prefetch = record(Prefetch(), clock.now, 10, 0.001)
    prefetch.claim_took = 0.18
    assert prefetch.look_ahead(4, clock.now) == pytest.approx(80, abs=1)
    prefetch.claim_took = 10
    assert prefetch.look_ahead(4, clock.now) == pytest.approx(240, abs=4)
