"""What a claim takes at a job's gates, and who goes next, one step of a worker at a time."""

import time
from datetime import timedelta

import pytest
import time_machine
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from jobmaster import Priority
from jobmaster.models import Job, RateUse, Schedule, Waitlist
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs import progress, recover
from jobmaster.store.jobs.claim_keyed import margin
from jobmaster.store.jobs.settle import settle
from jobmaster.store.limits import keys, waitlist
from jobmaster.testing import drain
from jobmaster.values.attempts import Ending
from tests.lab import jobs
from tests.store.jobs.steps import elsewhere, succeed, take, take_batch, take_keyed

pytestmark = pytest.mark.django_db(transaction=True)
one_at_a_time = jobs.echo.using(concurrency_limit=1)


def values(claims):
    return [Job.objects.get(pk=claim.job.id).args[0] for claim in claims]


def run_all():
    """Each round's values, for as long as anything can be claimed."""
    rounds = []
    while claims := take() or take():
        rounds.append(values(claims))
        succeed(claims)
    return rounds


def hand_back(claims):
    return settle(clusters.get(), [claim.end(Ending.UNSTARTED, time.monotonic()) for claim in claims])


def statements(work):
    with CaptureQueriesContext(connection) as queries:
        work()
    # Hints are sent, and the clusters read, only now and then.
    return sum("NOTIFY" not in one["sql"] and "jobmaster_cluster" not in one["sql"] for one in queries)


def test_a_claim_holds_its_slot_from_the_last_moment_at_which_it_may_begin():
    holder, _ = one_at_a_time.using(timeout="1h").enqueue_many([()] * 2)
    asked_at, now = time.monotonic(), clock.now("default")
    (claim,) = take()
    assert asked_at <= claim.permit.expires_at - margin().total_seconds() <= time.monotonic()
    assert Job.objects.get(pk=holder).slot_held_until >= now + margin() + timedelta(hours=1, seconds=1)
    assert (take(), claim.job.needs_recorded_start) == ([], False)


@pytest.mark.parametrize(("max_retries", "recovered"), [(3, 0), (0, 1)])
def test_a_vanished_workers_claim_keeps_its_slot_only_if_it_may_have_begun(max_retries, recovered):
    one_at_a_time.using(max_retries=max_retries).enqueue_many([()] * 2)
    take()
    assert recover.recover(clusters.get()) == len(take()) == recovered


def test_a_job_that_is_handed_back_keeps_its_place():
    one_at_a_time.enqueue_many([(1,), (2,), (3,)])
    hand_back(take())
    assert Job.objects.get(args=[1]).slot_held_until is None
    assert run_all() == [[1], [2], [3]]


def test_a_newcomer_passes_the_waitlist_only_with_a_higher_priority():
    one_at_a_time.enqueue_many([("first",), ("second",), ("third",)])
    succeed(take())
    one_at_a_time.enqueue("late")
    one_at_a_time.using(priority="high").enqueue("urgent")
    assert run_all() == [["urgent"], ["second"], ["third"], ["late"]]


def test_each_job_is_held_to_its_own_limit():
    for value, limit in [("a", 3), ("b", 3), ("c", 3), ("alone", 1), ("d", 3)]:
        jobs.echo.using(concurrency_limit=limit).enqueue(value)
    assert run_all() == [["a", "b", "c"], ["alone", "d"]]


def test_a_job_that_waits_for_its_rate_holds_no_slot(later):
    both = one_at_a_time.using(rate_limit="1/h", rate_key="{value}")
    both.enqueue_many([("a",), ("a",), ("b",)])
    assert sorted(run_all()) == [["a"], ["b"]]
    assert Job.objects.get(finished_at=None).blocked_on == "rate"
    later(hours=1, seconds=1)
    waitlist.advance_due(clusters.get())
    assert run_all() == [["a"]]


def test_catch_up_runs_in_order_behind_a_second_limit(later):
    schedule = Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@yearly")
    made = [schedule.trigger().pk for _ in range(4)]
    table(Job, "default").update(concurrency_key="k", concurrency_limit=2)
    jobs.echo.using(concurrency_limit=2, concurrency_key="k").enqueue_many([()] * 2)
    holders, order = take(), []
    while Job.objects.filter(finished_at=None).exists():
        claims = take_keyed(lane="cron").claims
        order += [claim.job.id for claim in claims]
        succeed(claims + holders)
        holders = []
    assert order == list(map(str, made))


def test_a_rate_counts_from_the_latest_possible_start_until_it_hears_of_the_real_one():
    def seconds_left():
        now = clock.now("default")
        return [round((use.expires_at - now).total_seconds() / 10) * 10 for use in RateUse.objects.order_by("pk")]

    jobs.echo.using(rate_limit="4/h").enqueue_many([()] * 4)
    ended, running, unstarted, lost = take()
    assert min(use.expires_at for use in RateUse.objects.all()) > clock.now("default") + timedelta(hours=1, seconds=2)
    latest = RateUse.objects.latest("pk").expires_at
    ended.started_at = running.started_at = time.monotonic() - 600
    settle(clusters.get(), [ended.end(Ending.SUCCEEDED, time.monotonic())])
    progress.store_news(clusters.get(), [running])
    hand_back([unstarted])
    Job.objects.get(pk=lost.job.id).release()
    assert seconds_left()[:3] == [3000, 3600, 0]
    assert RateUse.objects.latest("pk").expires_at == latest


def test_a_rates_waitlist_is_looked_at_when_it_opens_and_not_before():
    jobs.echo.using(rate_limit="1/h").enqueue_many([()] * 3)
    succeed(take())
    assert Waitlist.objects.get().check_at == RateUse.objects.get().expires_at - waitlist.LEAD
    assert 3500 < waitlist.advance_due(clusters.get()) <= 3600


def test_a_job_is_admitted_just_before_its_rate_opens_and_claimed_no_earlier():
    jobs.echo.using(rate_limit="1/h").enqueue_many([()] * 3)
    succeed(take())
    opens_at = RateUse.objects.get().expires_at
    with time_machine.travel(opens_at - waitlist.LEAD / 2, tick=False):
        waitlist.advance_due(clusters.get(), lead=waitlist.LEAD)
        early = take_keyed(can_wait=True)
        assert (early.claims, Job.objects.filter(status="queued").count()) == ([], 1)
        assert early.opens_at < time.monotonic() + waitlist.LEAD.total_seconds()
        assert drain() == []
    with time_machine.travel(opens_at, tick=False):
        assert len(drain()) == 1


@pytest.mark.postgresql
def test_the_statements_do_not_grow_with_the_keys(later):
    def cost(keys):
        limited = one_at_a_time.using(concurrency_key="{value}", rate_limit="2/h", rate_key="{value}")
        limited.enqueue_many([(f"{keys} {key}",) for key in range(keys)] * 3)
        counts = []
        for _ in range(3):
            claims = []
            counts.append(statements(lambda: claims.extend(take_keyed(1000).claims)))  # noqa: B023
            counts.append(statements(lambda: succeed(claims)))  # noqa: B023
        assert Job.objects.filter(blocked_on="rate").cancel() == keys
        return counts

    assert cost(200) == cost(2)


@pytest.mark.postgresql
def test_a_callers_open_transaction_holds_up_no_gate():
    _, doomed, last = one_at_a_time.enqueue_many([()] * 3)
    claims = take()
    with transaction.atomic():
        one_at_a_time.enqueue()
        Job.objects.filter(pk=doomed).delete()
        assert elsewhere(lambda: succeed(claims)).admitted == {("default", Priority.MEDIUM)}
        assert [claim.job.id for claim in elsewhere(take)] == [str(last)]


@pytest.mark.postgresql
def test_a_process_that_is_frozen_with_a_gates_lock_holds_up_no_outcome_and_no_other_waitlist():
    other_key = one_at_a_time.using(concurrency_key="another")
    (first, second), (_, another) = one_at_a_time.enqueue_many([()] * 2), other_key.enqueue_many([()] * 2)
    claims, cluster = take(), clusters.get()
    newcomer = one_at_a_time.enqueue()
    with atomic(cluster.database):
        keys.lock(cluster, keys.gates_of(newcomer))
        assert elsewhere(take_keyed).was_locked_out
        assert set(elsewhere(lambda: succeed(claims)).stored) == set(claims)
        assert elsewhere(lambda: waitlist.advance_due(cluster)) == 0
    statuses = dict(Job.objects.values_list("pk", "status"))
    assert [statuses[pk] for pk in (first, second, another)] == ["succeeded", "blocked", "queued"]
    waitlist.advance_due(cluster)
    assert {claim.job.id for claim in take()} == {str(second), str(another)}


@pytest.mark.postgresql
def test_a_rate_opens_while_another_gates_lock_is_kept(later):
    (_, kept), (_, free) = (jobs.echo.using(rate_limit="1/m", rate_key=key).enqueue_many([()] * 2) for key in "ab")
    succeed(take())
    later(minutes=2)
    with atomic("default"):
        keys.lock(clusters.get(), keys.gates_of(Job.objects.get(pk=kept)))
        elsewhere(lambda: waitlist.advance_due(clusters.get()))
    assert [Job.objects.get(pk=pk).status for pk in (kept, free)] == ["blocked", "queued"]


@pytest.mark.postgresql
def test_followers_return_to_their_waitlist_while_their_gates_lock_is_kept():
    _, second, *_ = one_at_a_time.enqueue_many([()] * 6)
    batch = take_keyed(2, followers=3)
    succeed(batch.claims)
    with atomic("default"):
        keys.lock(clusters.get(), batch.claims[0].permit.gates)
        elsewhere(lambda: hand_back(batch.followers[0]))
    assert Job.objects.filter(status="blocked").count() == 5
    waitlist.advance_due(clusters.get())
    assert [claim.job.id for claim in take()] == [str(second)]


def test_a_waitlist_goes_on_when_the_job_that_it_admitted_is_put_off(later):
    one_at_a_time.enqueue_many([(1,), (2,), (3,)])
    succeed(take())
    Job.objects.filter(status="queued").update(run_after=clock.now("default") + timedelta(days=1))
    later(seconds=3)
    waitlist.advance_due(clusters.get())
    assert run_all() == [[3]]


def test_a_waitlist_goes_on_when_the_job_that_it_admitted_is_cancelled(later):
    one_at_a_time.enqueue_many([(1,), (2,), (3,)])
    succeed(take())
    Job.objects.get(status="queued").cancel()
    later(seconds=3)
    waitlist.advance_due(clusters.get())
    assert run_all() == [[3]]
    assert not Waitlist.objects.exists()


def test_a_limited_job_that_was_stored_with_no_turn_is_still_held_to_its_limit():
    one_at_a_time.enqueue_many([(1,), (2,)])
    table(Job, "default").update(turn=0)
    assert take_batch(10).claims == []
    assert run_all() == [[1], [2]]
    Job.objects.all().delete()
    jobs.echo.using(rate_limit="1/h").enqueue_many([()] * 2)
    table(Job, "default").update(turn=0)
    assert len(drain()) == 1


def test_followers_are_the_next_in_line_and_hold_the_slot_too():
    one_at_a_time.enqueue_many([(1,), (2,), (3,)])
    one_at_a_time.using(lane="other").enqueue(4)
    one_at_a_time.enqueue(5)
    first = take_keyed(2, followers=1)
    assert (values(first.claims), values(first.claims[0].permit.followers)) == ([1], [2])
    succeed(first.claims)
    assert take() == take_keyed(lane="other").claims == []
    succeed(list(first.followers[0]))
    second = take_keyed(followers=10)
    assert (values(second.claims), second.followers) == ([3], [])


def test_only_a_claim_that_takes_all_of_a_few_slots_has_followers():
    jobs.echo.using(concurrency_limit=2).enqueue_many([()] * 9)
    succeed(take()[:1])
    beside_another = take_keyed(followers=5)
    assert (len(beside_another.claims), beside_another.followers) == (1, [])
    jobs.echo.using(concurrency_limit=8, concurrency_key="wide").enqueue_many([()] * 30)
    wide = take_keyed(99, followers=5)
    assert (len(wide.claims), wide.followers) == (8, [])


def test_among_many_keys_a_backlog_is_blocked_only_behind_a_job_that_is_still_running():
    one_at_a_time.using(concurrency_key="{value}").enqueue_many([(key,) for key in range(200)] * 3)
    running, overdue, *ended = held = take_keyed(400, can_wait=True).claims
    assert (len(held), Waitlist.objects.count()) == (200, 0)
    overdue.end(Ending.SUCCEEDED, time.monotonic() - 60)
    for claim in ended:
        claim.end(Ending.SUCCEEDED, time.monotonic() + 60)
    batch = take_keyed(400, can_wait=True, held=held)
    assert (batch.claims, batch.opens_at < time.monotonic() + 1) == ([], True)
    assert set(Waitlist.objects.values_list("key", flat=True)) == set(map(str, values([running, overdue])))
    succeed(held)
    assert len(take_keyed(400, can_wait=True).claims) == 200
