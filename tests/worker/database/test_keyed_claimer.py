import math

from jobmaster import Priority
from jobmaster.values.attempts import KeyedBatch
from jobmaster.worker.database.claimer import Claimer

MEDIUM, HIGH = Priority.MEDIUM, Priority.HIGH
NOTHING = KeyedBatch([], [], {}, set(), math.inf)


def search(claimer, batch=NOTHING, took=0.001):
    claimer.begin_claim(10)
    claimer.end_keyed_claim(batch, took, None)


def test_jobs_with_and_without_keys_share_single_places_evenly():
    claimer = Claimer()
    claimer.hear(MEDIUM, from_the_start=True)
    claimer.keyed.hear(MEDIUM)
    shares = [(claimer.begin_claim(1)[0], claimer.keyed.quotas) for _ in range(4)]
    assert shares == [({}, {MEDIUM: 1}), ({MEDIUM: 1}, {})] * 2


def test_a_hint_during_a_claim_is_not_lost():
    claimer = Claimer()
    claimer.keyed.hear(MEDIUM)
    claimer.begin_claim(10)
    claimer.keyed.hear(MEDIUM)
    claimer.end_keyed_claim(NOTHING, 0.001, None)
    assert claimer.has_due_work
    search(claimer)
    assert not claimer.has_due_work


def test_it_comes_back_when_a_rate_opens():
    claimer = Claimer()
    claimer.keyed.hear(HIGH)
    search(claimer, NOTHING._replace(reached={HIGH: 7}, opens_at=50.0))
    assert (claimer.wake(49), claimer.has_due_work, claimer.keyed.served) == (50, False, {HIGH: 7})
    assert (claimer.wake(50), claimer.keyed.due) == (math.inf, {HIGH})


def test_searches_that_take_long_to_find_nothing_are_put_off(clock):
    claimer = Claimer()
    for _ in range(2):
        claimer.keyed.hear(MEDIUM)
        search(claimer, took=0.3)
    claimer.keyed.hear(MEDIUM)
    assert not claimer.has_due_work
    claimer.wake(clock.advance(3.1))
    assert claimer.has_due_work


def test_after_waiting_in_vain_for_a_lock_it_leaves_the_thread_to_plain_jobs_for_as_long(clock):
    claimer = Claimer()
    claimer.keyed.hear(MEDIUM)
    search(claimer, NOTHING._replace(was_locked_out=True), took=0.5)
    claimer.keyed.hear(HIGH)
    claimer.hear(MEDIUM, from_the_start=True)
    assert (claimer.begin_claim(10)[0], claimer.keyed.quotas) == ({MEDIUM: 10}, {})
    claimer.wake(clock.advance(0.6))
    assert claimer.keyed.due == {MEDIUM, HIGH}


def test_it_looks_further_only_while_it_finds_keys_full():
    claimer, extras = Claimer(), []
    claimer.keyed.hear(MEDIUM)
    for full in (4, 400, 0):
        search(claimer, NOTHING._replace(has_more={MEDIUM}, turned_away=full))
        extras.append(claimer.keyed.extra)
    assert extras == [8, 500, 0]
