import pytest

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.values.attempts import Ending
from jobmaster.worker.database.starter import Starter
from tests.lab import jobs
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
    assert (starter.gathers_for(clock.now) > 0, starter.gathers_for(clock.now + 0.002)) == (gathers, 0)
    end(second)
    assert starter.gathers_for(clock.now) == 0
