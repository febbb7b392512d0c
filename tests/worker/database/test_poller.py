import math

import pytest

from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db.notifications import Topic
from jobmaster.values.priority import Priority
from jobmaster.worker.database.poller import Poller
from tests.lab import jobs
from tests.worker.stand_ins import WORKER_ID, claim_all


@pytest.fixture
def found():
    return []


@pytest.fixture
def poller(thread, clock, configure, found):
    configure(WORKER={"POLL_INTERVAL": "1s"})
    return Poller("default", WORKER_ID, thread, found.append)


@pytest.fixture
def look(poller, thread, clock, found):
    """The findings of a step so much later, or None if it did not look."""

    def look(later=0, claims=(), is_working=True):
        found.clear()
        poller.step(clock.advance(later), claims, is_working=is_working)
        thread.run()
        return found[0] if found else None

    return look


def test_it_finds_the_buckets_with_due_jobs_but_not_those_of_a_paused_lane(look):
    for lane, run_after in [("due", 0), ("later", "5m"), ("paused", 0)]:
        jobs.nothing.using(lane=lane, run_after=run_after).enqueue()
    lanes.set_paused(clusters.get(), "paused", True)
    assert look().due == [("due", Priority.MEDIUM)]


def test_it_looks_each_poll_and_at_once_after_a_hint(poller, look):
    assert [bool(look(later)) for later in (0, 0.9, 0.2, 0.1)] == [True, False, True, False]
    poller.hear(Topic.BUCKETS)
    assert look()


def test_it_looks_when_the_next_job_is_due(configure, thread, clock):
    configure(WORKER={"POLL_INTERVAL": "1h"}, CRON={"MISFIRE_GRACE": "1h"})
    jobs.nothing.using(run_after="5m").enqueue()
    poller = Poller("default", WORKER_ID, thread, lambda findings: None)
    assert poller.step(clock.now, [], is_working=True) == math.inf
    thread.run()
    assert poller.step(clock.now, [], is_working=True) - clock.now == pytest.approx(300, abs=30)


def test_slow_looks_take_a_fifth_of_the_time_however_many_hints_come(poller, look, clock, monkeypatch):
    survey = lanes.survey
    monkeypatch.setattr(lanes, "survey", lambda *args, **kwargs: clock.advance(0.1) and survey(*args, **kwargs))
    look()
    poller.hear(Topic.ANYTHING)
    assert [bool(look(later)) for later in (0.4, 0.2)] == [False, True]


def test_a_worker_that_claims_no_more_still_hears_of_cancellations(look, clock):
    job = jobs.nothing.enqueue()
    (claim,) = claim_all()
    job.cancel()
    findings = look(1000, [claim], is_working=False)
    assert (findings.reading, findings.rows) == (None, {(claim.job.id, claim.token): True})


@pytest.mark.parametrize("why", ["doubt", "failure", "time"])
def test_a_claim_that_it_does_not_know_of_is_found(poller, look, thread, clock, why):
    jobs.nothing.enqueue()
    claim_all()
    assert look().rows == {}
    if why == "doubt":
        poller.doubt()
    elif why == "failure":
        poller.step(clock.advance(1), [], is_working=True)
        thread.fail()
    findings = look(31 if why == "time" else 0)
    assert (findings.checked, len(findings.rows)) == (None, 1)
