import math
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from jobmaster.values.attempts import Batch
from jobmaster.values.priority import Priority
from jobmaster.worker.database.claimer import Claimer
from jobmaster.worker.database.poller import ClockReading
from jobmaster.worker.database.shares import Shares
from tests.worker.stand_ins import made_up_claim

MEDIUM, HIGH = int(Priority.MEDIUM), int(Priority.HIGH)
NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
PLACE = (NOON, "an id")


@pytest.fixture
def claimer():
    claimer = Claimer()
    claimer.hear(MEDIUM, from_the_start=True)
    return claimer


@pytest.fixture
def search(claimer, clock):
    """Claims ten jobs, of which so many are found. Returns where each priority's search started."""
    began = clock.now

    def search(found=0, took=0.001, round_trip=0.001, meanwhile=lambda: None):
        _, after = claimer.begin_claim(10)
        clock.advance(took)
        meanwhile()
        batch = Batch([made_up_claim(clock.now) for _ in range(found)], {MEDIUM: PLACE})
        claimer.end_claim(batch, took, ClockReading(NOON, began, round_trip))
        return after

    return search


@pytest.fixture
def slow_bucket(claimer, search):
    search(took=0.1)
    claimer.hear(MEDIUM, from_the_start=True)
    assert search(took=0.1) == {}


def test_a_bucket_is_empty_once_a_search_from_its_start_says_so(claimer, search, clock):
    assert [search(10), search(10), search(3), search(0)] == [{}, {MEDIUM: PLACE}, {MEDIUM: PLACE}, {}]
    assert (claimer.due, claimer.wake(clock.now)) == (set(), math.inf)


def test_a_hint_that_comes_during_a_claim_is_not_lost(claimer, search):
    search(meanwhile=lambda: claimer.hear(MEDIUM, from_the_start=False))
    assert claimer.due == {MEDIUM}


def test_in_a_backlog_rewinding_takes_a_tenth_of_the_time(claimer, search, clock):
    search(10, took=0.1)
    claimer.hear(MEDIUM, from_the_start=True)
    clock.advance(0.8)
    assert search(10) == {MEDIUM: PLACE}
    clock.advance(0.1)
    assert search(10) == {}


def test_a_rewind_that_fails_is_made_again(claimer, search, clock):
    search(10)
    claimer.hear(MEDIUM, from_the_start=True)
    clock.advance(1)
    claimer.begin_claim(10)
    claimer.claim_failed()
    assert search(10) == {}


@pytest.mark.parametrize(("times", "round_trip"), [([0.001] * 4, 0.001), ([0.05] * 4, 0.05), ([0.5, 0.001] * 2, 0.001)])
def test_a_small_bucket_is_searched_whole_however_far_or_unlucky_the_database(claimer, search, times, round_trip):
    for took in times:
        assert search(1, took, round_trip) == {}
        claimer.hear(MEDIUM, from_the_start=False)


def test_a_slow_bucket_is_searched_from_a_second_before_the_last_search(claimer, search, slow_bucket):
    claimer.hear(MEDIUM, from_the_start=True)
    assert search(1)[MEDIUM][0] == NOON + timedelta(seconds=0.1 - 1)
    assert claimer.due == set()


def test_a_slow_bucket_is_rewound_without_another_hint(claimer, search, slow_bucket, clock):
    claimer.hear(MEDIUM, from_the_start=False)
    search()
    wake_at = claimer.wake(clock.now)
    assert (wake_at - clock.now, claimer.due) == (pytest.approx(1.9, abs=0.01), set())
    assert claimer.wake(clock.advance(2)) == math.inf
    assert search(took=0.1) == {}
    assert (claimer.wake(clock.advance(100)), claimer.due) == (math.inf, set())


def test_another_prioritys_searches_do_not_put_off_a_rewind(claimer, search, slow_bucket, clock):
    starts = []
    for _ in range(500):
        claimer.hear(HIGH, from_the_start=False)
        claimer.hear(MEDIUM, from_the_start=False)
        starts.append(search(took=0.005).get(MEDIUM))
    assert None in starts


def test_a_bucket_that_has_become_quick_is_searched_whole_again(claimer, search, slow_bucket):
    claimer.hurry()
    for _ in range(2):
        claimer.hear(MEDIUM, from_the_start=True)
        assert search() == {}


def test_priorities_share_by_weight_even_one_job_at_a_time():
    shares, taken = Shares(), Counter()
    for _ in range(10 * sum(priority.weight for priority in Priority)):
        taken.update(shares.divide(Priority.values, 1))
    assert taken == {priority: 10 * priority.weight for priority in Priority}


def test_a_priority_saves_nothing_up_while_it_has_no_work():
    shares = Shares()
    shares.divide([HIGH], 10_000)
    assert shares.divide([HIGH, MEDIUM], 30) == {HIGH: 20, MEDIUM: 10}


def test_a_quota_that_found_no_jobs_is_not_charged():
    shares = Shares()
    shares.refund(MEDIUM, shares.divide([HIGH, MEDIUM], 30)[MEDIUM])
    assert shares.divide([HIGH, MEDIUM], 30)[MEDIUM] >= 10
