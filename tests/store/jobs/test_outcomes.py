"""What each end of an attempt does to a job, and what an operator can do to it."""

import time
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models import CharField
from django.db.models.functions import Cast

import jobmaster
from jobmaster import Priority, job
from jobmaster.exceptions import InvalidTransition
from jobmaster.models import Failure, Job, Log, Tally
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import claim, progress, recover
from jobmaster.store.jobs.settle import settle
from jobmaster.store.jobs.start import start
from jobmaster.testing import drain
from jobmaster.values.attempts import Ending
from tests.lab import jobs

pytestmark = pytest.mark.django_db


def raising(error, **options):
    def raise_it():
        raise error

    return job(**options)(raise_it).enqueue()


def attempt():
    (ran,) = drain(raise_errors=False)
    return ran


def take(how=claim.claim, count=10, after=None):
    claimant = claim.Claimant(uuid4(), frozenset([jobs.echo.name]))
    return how(clusters.get(), claimant, "default", dict.fromkeys(Priority.values, count), after or {})


def succeed(taken, result):
    taken.started_at, taken.result = time.monotonic(), result
    return settle(clusters.get(), [taken.end(Ending.SUCCEEDED, time.monotonic())])


def delay_of(ran):
    return round((ran.run_after - ran.failures.last().finished_at).total_seconds())


def test_retry_spends_a_retry_and_may_choose_its_delay():
    raising(jobmaster.Retry(delay="20m"), max_retries=1, retry_on=KeyError)
    ran = attempt()
    assert (ran.status, ran.retries_used, delay_of(ran)) == ("held", 1, 1200)
    assert [again.status for again in drain("1h")] == ["failed"]


def test_snooze_spends_none_even_without_retries():
    raising(jobmaster.Snooze("1m"), max_retries=0)
    last = drain("150s")[-1]
    assert (last.status, last.attempts, last.retries_used, delay_of(last)) == ("queued", 3, 0, 60)


def test_fail_ends_it_whatever_is_left():
    raising(jobmaster.Fail("the card was declined"))
    ran = attempt()
    assert (ran.status, ran.error) == ("failed", "the card was declined")


@pytest.mark.parametrize(
    ("error", "status"), [(KeyError(), "queued"), (ValueError(), "failed"), (SystemExit(), "failed")]
)
def test_only_the_chosen_exceptions_earn_a_retry(error, status):
    raising(error, retry_on=[LookupError, OSError])
    assert attempt().status == status


def test_listed_delays_are_used_in_turn_and_the_last_repeats():
    raising(ValueError(), retry_delay=["1s", "1m"])
    *retried, last = drain("1h", raise_errors=False)
    ends = [failure.finished_at for failure in last.failures.all()]
    assert [round((ran.run_after - end).total_seconds()) for ran, end in zip(retried, ends, strict=False)] == [
        1,
        60,
        60,
    ]
    assert (last.status, last.attempts) == ("failed", 4)


def test_an_error_with_unstorable_text_is_escaped_and_cut():
    raising(ValueError("a\0b\ud800" + "x" * 100_000), max_retries=0)
    ran = attempt()
    assert ran.error.startswith("ValueError: a\\x00b\\ud800")
    assert len(ran.error) < 2100
    assert len(ran.failures.get().traceback) < 21_000


@pytest.mark.usefixtures("nothing_shared")
def test_the_context_and_middleware(configure):
    seen = []

    def layer(label):
        def middleware(context, call_next):
            seen.append(label)
            return [label, call_next()]

        return middleware

    @job(takes_context=True, max_retries=1, retry_delay=0, metadata={"tenant": 7})
    def aware(context, word):
        assert jobmaster.current_context() is context
        seen.append((context.job_id, context.name, context.attempt, context.is_last_attempt, context.metadata))
        if not context.is_last_attempt:
            raise jobmaster.Retry
        return word

    configure(MIDDLEWARE=[layer("outer"), layer("inner")])
    made = aware.enqueue("done")
    assert drain()[-1].result == ["outer", ["inner", "done"]]
    first, second = ((made.pk, aware.name, number, number == 2, {"tenant": 7}) for number in (1, 2))
    assert seen == ["outer", "inner", first, "outer", "inner", second]


def test_counters_and_sequences_work_beyond_32_bits():
    made = jobs.fail.using(max_retries=5000, retry_delay="1h").enqueue(times=2**40)
    table(Job, "default").update(attempts=2**31, retries_used=2000, retry_delay=None)
    now = made.created_at
    Failure.objects.create(pk=2**31, job=made, attempt=0, started_at=now, finished_at=now)
    if connection.vendor == "postgresql":
        for model in (Failure, Log, Tally):
            connection.cursor().execute(
                "SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [model._meta.db_table, 2**31]
            )
    ran = attempt()
    assert (ran.attempts, ran.failures.last().pk, ran.failures.last().attempt) == (2**31 + 1,) * 3
    assert 3200 < delay_of(ran) <= 3600


@pytest.mark.parametrize("current_too", [False, True])
def test_a_void_claim_cannot_borrow_the_token_of_another_in_its_batch(current_too):
    first, second = jobs.echo.enqueue_many([(), ()])
    (void,) = take(count=1).claims
    Job.objects.filter(pk=first).release()
    current, neighbour = take().claims
    batch = [current] * current_too + [neighbour, void]
    for taken in batch:
        taken.started_at, taken.result = time.monotonic(), '"void"' if taken is void else '"current"'
        taken.end(Ending.SUCCEEDED, time.monotonic())
    assert start(clusters.get(), [void, neighbour]) == [neighbour]
    assert set(settle(clusters.get(), batch).stored) == set(batch) - {void}
    results = dict(Job.objects.values_list("pk", "result"))
    assert results == {first: "current" if current_too else None, second: "current"}


@pytest.mark.slow
def test_the_largest_batch_may_have_a_token_and_a_name_for_each_job():
    """As after an outage, when jobs were claimed one by one."""
    jobs.echo.enqueue_many([()] * 1000)
    batch = [take(count=1).claims[0] for _ in range(1000)]
    table(Job, "default").update(name=Cast("claim", CharField()))
    for taken in batch:
        taken.job, taken.started_at = taken.job._replace(name=taken.token), time.monotonic()
        taken.end(Ending.SUCCEEDED, time.monotonic())
    assert len(settle(clusters.get(), batch).stored) == 1000
    assert Job.objects.filter(status="succeeded").count() == Tally.objects.filter(count=1).count() == 1000


@pytest.mark.parametrize("name", ["it's", "100%s", "%(x)s", "{a,b}", 'say "\\"', "NULL", "é"])
def test_a_name_stays_text_in_a_claim(name):
    wanted = job(name=name)(lambda: None).using(lane=name).enqueue()
    jobs.echo.using(lane=name).enqueue()
    claimant = claim.Claimant(uuid4(), frozenset([name, "another"]), unfit_call_forms=frozenset([1]))
    batch = claim.claim(clusters.get(), claimant, name, {Priority.MEDIUM: 9}, {})
    assert [taken.job.id for taken in batch.claims] == [str(wanted.pk)]


@pytest.mark.parametrize("how", [claim.claim, claim.claim_portably])
def test_both_ways_of_claiming_agree(how):
    plain = jobs.echo.enqueue_many([(1,), (2,), (3,)])
    urgent = jobs.echo.using(priority="high", max_retries=0, timeout="1.5s").enqueue(value="é")
    jobs.echo.using(run_after="1m").enqueue()
    jobs.echo.using(concurrency_limit=1).enqueue()
    jobs.nothing.enqueue()
    first = take(how, count=2)
    assert [taken.job.id for taken in first.claims] == [str(pk) for pk in (urgent.pk, *plain[:2])]
    assignment = first.claims[0].job
    assert (assignment.attempt, assignment.is_last_attempt, assignment.timeout, assignment.limited) == (
        1,
        True,
        1.5,
        False,
    )
    assert not first.claims[1].job.needs_recorded_start
    table(Job, "default").filter(pk=plain[0]).update(status="queued")
    assert [taken.job.args for taken in take(how, after=first.reached).claims] == ["[3]"]
    assert [taken.job.args for taken in take(how).claims] == ["[1]"]


def test_only_the_current_claim_can_write():
    made = jobs.echo.enqueue()
    (stale,) = take().claims
    assert recover.recover(clusters.get()) == 1
    (current,) = take().claims
    assert (current.job.attempt, current.job.needs_recorded_start) == (1, True)
    before = Job.objects.values().get()
    stale.started_at = time.monotonic()
    assert not start(clusters.get(), [stale])
    assert not progress.store_news(clusters.get(), [stale])
    assert not succeed(stale, '"stale"').stored
    for ending in (Ending.FATAL, Ending.UNSTARTED):
        assert not settle(clusters.get(), [stale.end(ending, time.monotonic())]).stored
    assert Job.objects.values().get() == before
    assert succeed(current, '"current"').stored
    assert not succeed(current, '"again"').stored
    made.refresh_from_db()
    assert (made.result, made.attempts, made.failures.count()) == ("current", 1, 0)


def test_retry_revives_with_a_fresh_budget():
    made = jobs.fail.using(max_retries=1).enqueue(times=3)
    assert drain(raise_errors=False)[-1].status == "failed"
    made.retry()
    assert (made.status, made.error, made.finished_at) == ("queued", "", None)
    assert drain(raise_errors=False)[-1].result == 4
    with pytest.raises(InvalidTransition, match="is succeeded"):
        made.retry()
    with pytest.raises(InvalidTransition, match="is succeeded"):
        made.cancel()


def test_actions_on_a_queryset_work_in_batches_and_pass_over_the_rest():
    jobs.echo.enqueue()
    drain()
    jobs.echo.using(run_after="1h").enqueue_many([()] * 1200)
    assert Job.objects.cancel() == 1200
    assert Job.objects.order_by("-pk")[:700].retry() == 700
    assert Job.objects.filter(status="cancelled").retry() == 500
    assert Job.objects.filter(status="queued", priority="medium").count() == 1200


def test_run_now():
    made = jobs.echo.using(run_after=timedelta(days=1)).enqueue()
    made.run_now()
    assert attempt().status == "succeeded"


def test_a_cancelled_claim_is_not_started_but_a_success_stands():
    jobs.echo.enqueue_many([(), ()])
    unstarted, done = take().claims
    assert Job.objects.cancel() == 2
    assert not start(clusters.get(), [unstarted])
    settle(clusters.get(), [unstarted.end(Ending.UNSTARTED, time.monotonic())])
    succeed(done, None)
    assert list(Job.objects.order_by("pk").values_list("status", "attempts")) == [("cancelled", 0), ("succeeded", 1)]


def test_saving_a_stale_instance_does_not_bring_back_a_job_that_is_gone():
    stale = jobs.echo.enqueue()
    Job.objects.all().delete()
    with pytest.raises(DatabaseError), transaction.atomic():
        stale.save()
    assert not Job.objects.exists()
