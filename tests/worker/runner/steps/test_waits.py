import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from jobmaster import ReceiveTimeout, get_job, signals
from jobmaster.exceptions import InvalidOption, InvalidPayload, InvalidTransition, PayloadTooLarge, UnknownJob
from jobmaster.models import Job
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab.jobs import echo, fail


def state(job):
    job.refresh_from_db()
    return job.status, job.suspended_for, job.suspended_step


def test_a_sleep_is_no_attempt_and_no_failure(start):
    @start(max_retries=0)
    def flow(context):
        try:
            context.sleep("trial", "14d")
        except Exception:
            pytest.fail("caught")
        return context.attempt

    drain(advance="13d")
    assert state(flow) == ("held", "time", "trial")
    assert (flow.attempts, flow.error, flow.failures.count()) == (0, "", 0)
    (done,) = drain(advance="25h")
    assert (done.status, done.result, done.attempts, done.steps.get().finished_at is None) == ("succeeded", 1, 1, False)


def test_a_sleep_may_name_its_end_and_one_that_is_past_does_not_suspend(start):
    end = timezone.now() + timedelta(days=2)
    flow = start(lambda c: [c.sleep("past", end - timedelta(days=3)), c.sleep("none", 0), c.sleep("until", end)])
    assert [(one.suspended_step, one.run_after) for one in drain()] == [("until", end)]
    assert flow.steps.filter(finished_at=None).count() == 1


def test_run_now_ends_a_sleep_but_no_wait_for_a_signal(start):
    flow = start(lambda context: [context.sleep("long", "1w"), context.receive("go", timeout="1w")])
    drain()
    flow.run_now()
    drain()
    assert state(flow) == ("held", "signal", "go")
    with pytest.raises(InvalidTransition, match="not one that waits for a signal"):
        flow.run_now()


def test_a_job_that_swallows_its_suspension_is_suspended_all_the_same(start):
    @start
    def flow(context):
        with suppress(BaseException):
            context.sleep("nap", "1d")
        with suppress(BaseException):
            context.step("after", pytest.fail)

    drain()
    assert state(flow) == ("held", "time", "nap")


def test_hooks_hear_of_a_suspension_as_no_failure(start, caplog):
    heard = []

    def hear(outcome, exception, **_):
        heard.append((outcome, exception))

    signals.job_finished.connect(hear)
    start(lambda context: context.sleep("nap", "1h"))
    drain(advance="2h")
    assert (heard, caplog.text) == ([("suspended", None), ("succeeded", None)], "")


@pytest.mark.parametrize(("timeout", "status"), [(None, "blocked"), ("7d", "held"), ("1m", "queued")])
def test_a_signal_wakes_the_job_that_waits_for_it(start, timeout, status):
    flow = start(lambda context: context.receive("approval", timeout))
    drain()
    assert flow.signal("other") is True
    assert (state(flow), drain()) == ((status, "signal", "approval"), [])
    assert [flow.signal(" approval ", {"by": "Ann"}), flow.signal("approval", "again")] == [True, False]
    assert drain()[0].result == {"by": "Ann"}
    assert flow.signal("after the end") is False


def test_a_signal_joins_the_callers_transaction(start):
    flow = start(lambda context: context.receive("go"))
    drain()
    with suppress(ZeroDivisionError), transaction.atomic():
        flow.signal("go", 1 / (flow.signal("go", "undone") - 1))
    assert (drain(), flow.signal("go", "kept"), drain()[0].result) == ([], True, "kept")


def test_a_signal_between_the_look_and_the_settle_is_not_missed(start):
    @start
    def flow(context):
        try:
            return context.receive("go")
        finally:
            get_job(context.job_id).signal("go", "just then")

    assert [one.result for one in drain()] == [None, "just then"]


def test_a_timeout_holds_on_later_runs_until_retry_reopens_it(start):
    @start
    def flow(context):
        try:
            return context.receive("approval", timeout="7d")
        except ReceiveTimeout:
            context.sleep("grace", "1d")
            raise

    drain(advance="7d1h")
    assert (state(flow), flow.signal("approval")) == (("held", "time", "grace"), False)
    with pytest.raises(ReceiveTimeout):
        drain(advance="1d")
    assert (state(flow)[0], flow.attempts) == ("failed", 1)
    flow.retry()
    drain(advance="6d")
    assert (flow.signal("approval", "yes"), drain()[0].result) == (True, "yes")


def test_a_signal_is_late_even_if_no_worker_has_seen_the_timeout(start):
    flow = start(lambda context: context.receive("go", timeout="1h"))
    drain()
    flow.steps.update(due_at=timezone.now() - timedelta(minutes=1))
    assert flow.signal("go") is False


def test_a_bad_signal_is_refused(start):
    flow = start(lambda context: context.receive("go"))
    for name, value, error in [
        (" ", 1, InvalidOption),
        ("go", {1}, InvalidPayload),
        ("go", "x" * 2**24, PayloadTooLarge),
    ]:
        with pytest.raises(error):
            flow.signal(name, value)
    assert not flow.signals.exists()


def test_join_gives_the_jobs_in_order_however_they_ended(start):
    parts = [echo.using(run_after=timedelta(hours=2)).enqueue("slow"), fail.using(max_retries=0).enqueue()]

    @start(max_retries=0)
    def flow(context):
        quick = context.atomic_step("fan-out", echo.enqueue_many, [("quick",)])
        joined = context.join("all", [parts[0], str(parts[1].pk), *quick, parts[0].pk])
        return [(part.status, part.result) for part in joined], context.join("none", []), context.dependencies.count()

    drain(advance="1h", raise_errors=False)
    assert state(flow) == ("blocked", "jobs", "all")
    slow = ["succeeded", "slow"]
    assert drain(advance="2h")[-1].result == [[slow, ["failed", None], ["succeeded", "quick"], slow], [], 0]


def test_cancelling_a_joiner_leaves_its_jobs_and_retry_joins_them_again(start):
    part = echo.using(run_after=timedelta(hours=1)).enqueue()
    flow = start(lambda context: context.join("part", [part])[0].status)
    drain()
    flow.cancel()
    assert state(part)[0] == "held"
    part.cancel()
    flow.retry()
    assert drain()[-1].result == "cancelled"


def test_a_joined_job_that_is_deleted_raises(start):
    part = echo.using(run_after=timedelta(hours=1)).enqueue()
    start(lambda context: context.join("part", [part.pk]))
    drain()
    Job.objects.filter(pk=part.pk).delete()
    with pytest.raises(UnknownJob, match=f"no job {part.pk} to join"):
        drain()


def test_a_job_that_ends_between_the_look_and_the_settle_is_not_missed(start):
    part = echo.using(run_after=timedelta(hours=1)).enqueue()

    @start
    def flow(context):
        try:
            return context.join("part", [part])[0].status
        finally:
            table(Job, "default").filter(pk=part.pk).update(status="succeeded", finished_at=timezone.now())

    assert drain()[-1].result == "succeeded"


def test_a_dependant_waits_through_its_parents_sleep(start):
    parent = start(lambda context: context.sleep("nap", "1h"))
    child = echo.using(depends_on=[parent]).enqueue()
    drain()
    assert state(child)[0] == "blocked"
    drain(advance="2h")
    assert state(child)[0] == "succeeded"


def test_the_async_twins_suspend_too_even_in_a_task_group(start):
    part = echo.using(run_after=timedelta(hours=3)).enqueue("part")

    @start
    async def flow(context):
        async with asyncio.TaskGroup() as group:
            group.create_task(context.asleep("nap", "1h"))
        await (await Job.objects.aget(pk=context.job_id)).asignal("early", 1)
        return [await context.areceive("early"), (await context.ajoin("part", [part]))[0].result]

    assert drain(advance="4h")[-1].result == [1, "part"]
    assert not flow.failures.exists()


@pytest.mark.django_db(transaction=True)
def test_a_job_cannot_be_waited_for_in_the_transaction_that_signals_it(start):
    flow = start(lambda context: context.receive("go"))
    drain()
    with pytest.raises(InvalidTransition, match="inside this transaction"), transaction.atomic():
        flow.signal("go")
        flow.wait_finished(0)
