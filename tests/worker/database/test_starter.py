import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from django.db import connection

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.dialects import postgresql_plans, postgresql_prepared
from jobmaster.values.attempts import Ending
from jobmaster.worker.database import starter as starter_module
from jobmaster.worker.database.starter import Starter
from jobmaster.worker.database.thread import DatabaseThread
from tests.lab import jobs
from tests.support.waiting import PATIENCE, wait_for
from tests.worker.stand_ins import claim_all


@pytest.fixture
def told():
    return []


@pytest.fixture
def starter(thread, clock, told):
    return Starter([thread], lambda reserved, starts: told.append(starts))


def reserve(starter, *values):
    jobs.echo.using(max_retries=0).enqueue_many((value,) for value in values)
    claims = claim_all()
    starter.add([(claim, None) for claim in claims])
    starter.step(clusters.get())
    return claims


def test_starts_that_come_up_during_a_commit_share_the_next(starter, thread, told):
    first, second, third = reserve(starter, 1), reserve(starter, 2), reserve(starter, 3)
    thread.run()
    starter.step(clusters.get())
    thread.run()
    assert [starts.recorded for starts in told] == [first, second + third]
    assert Job.objects.filter(status="running").count() == 3


def test_a_start_goes_before_the_claims_that_wait_for_the_thread(transactional_db):
    posted, order, began, may_end = SimpleQueue(), [], threading.Event(), threading.Event()
    thread = DatabaseThread("claiming", SimpleNamespace(post=posted.put), None)
    try:
        thread.ask("claim", lambda: began.set() or (may_end.wait() and "under way"), order.append, None)
        thread.ask("claim", lambda: "waiting", order.append, None)
        began.wait()
        reserve(Starter([thread], lambda reserved, starts: order.append(len(starts.recorded))), 1)
    finally:
        may_end.set()
    while thread.errands:
        posted.get(timeout=PATIENCE)()
    thread.dismiss()
    wait_for(lambda: "jobmaster claiming" not in [one.name for one in threading.enumerate()])
    assert order == ["under way", 1, "waiting"]


def test_nothing_may_start_after_a_failure_or_once_it_has_given_up(starter, thread, told):
    reserve(starter, 1), reserve(starter, 2)
    starter.give_up()
    thread.fail()
    assert told == [([], {}), ([], {})]
    assert not Job.objects.filter(status="running").exists()


def test_a_start_that_the_database_refuses_holds_up_no_other(starter, thread, told, triggers):
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.status = 'running' AND CAST(NEW.args AS text) = '[2]'")
    one, two, three = reserve(starter, 1, 2, 3)
    thread.run()
    (starts,) = told
    assert (starts.recorded, list(starts.refused)) == ([one, three], [two])
    assert "not that one" in starts.refused[two]


def test_a_database_that_refuses_every_write_fails_no_job(starter, thread, told, triggers):
    reserve(starter, 1, 2)
    triggers.refuse("UPDATE", "jobmaster_job", "true")
    thread.run()
    assert (told[0], len(thread.errors)) == (([], {}), 1)


@pytest.mark.parametrize(("each_takes", "gathers"), [(0.0001, True), (0.01, False)])
def test_the_next_commit_waits_a_moment_only_for_jobs_that_are_quick(starter, thread, clock, each_takes, gathers):
    def begin(*values):
        claims = reserve(starter, *values)
        clock.advance(0.001)
        thread.run()
        return claims

    def end(claim):
        claim.started_at = clock.now - each_takes
        claim.end(Ending.SUCCEEDED, clock.now)

    end(*begin(1))
    first, second = begin(2, 3)
    end(first)
    assert (starter.gathers_for(clock.now) > 0, starter.gathers_for(clock.now + 0.005)) == (gathers, 0)
    end(second)
    assert starter.gathers_for(clock.now) == 0


@pytest.fixture
def follow(starter, thread, clock, told, monkeypatch):
    """It lets the last of many quick jobs end, and has the starter go on to another, whose claim it returns."""
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    monkeypatch.setattr(postgresql_prepared, "_sessions", {})
    jobs.echo.using(max_retries=0).enqueue_many((number,) for number in range(13))
    *earlier, last, following = claim_all()

    def begin(claim):
        starter.add([(claim, None)])
        starter.step(clusters.get())

    def end(claim):
        claim.started_at = clock.now
        claim.end(Ending.SUCCEEDED, clock.now)

    for claim in (*earlier, last):
        begin(claim)
        clock.advance(0.001)
        thread.run()
        if claim is not last:
            end(claim)

    class Loop:
        def turn(self, seconds):
            clock.advance(seconds) if last.ending else end(last)

    def follow(patience):
        monkeypatch.setattr(starter_module, "_BETWEEN_STEPS", patience)
        told.clear()
        starter.keep_going(Loop(), lambda now: told or begin(following))
        return following

    yield follow
    connection.close()


@pytest.mark.postgresql
@pytest.mark.direct
class TestWhileQuickJobsFollowEachOther:
    def test_a_start_needs_no_thread(self, follow, thread, told):
        claim = follow(patience=60)
        assert (told, thread.errands, Job.objects.get(pk=claim.job.id).status) == ([([claim], {})], 0, "running")

    def test_a_slow_answer_is_left_to_the_thread(self, follow, thread, told, triggers):
        triggers.refuse("UPDATE", "jobmaster_job", "true", by="PERFORM pg_sleep(0.5)")
        claim = follow(patience=0.001)
        assert (told, thread.errands) == ([], 1)
        thread.run()
        assert told == [([claim], {})]

    def test_a_start_whose_commit_is_refused_does_not_count(self, follow, thread, told, triggers):
        triggers.refuse("UPDATE", "jobmaster_job", "NEW.status = 'running'", deferred=True)
        claim = follow(patience=60)
        thread.run()
        assert [(starts.recorded, list(starts.refused)) for starts in told] == [([], [claim])]

    def test_nor_does_one_whose_connection_is_lost(self, follow, thread, told, triggers):
        triggers.refuse(
            "UPDATE", "jobmaster_job", "true", by="PERFORM pg_terminate_backend(pg_backend_pid())", deferred=True
        )
        claim = follow(patience=60)
        thread.run()
        connection.close()
        assert (told, Job.objects.get(pk=claim.job.id).status) == ([([], {})], "claimed")
