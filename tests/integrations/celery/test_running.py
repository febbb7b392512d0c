"""Tasks under `drain()`."""

from unittest import mock

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, Reject, TaskRevokedError

import jobmaster
from jobmaster.exceptions import ExpectedFailure
from jobmaster.models import Failure, Job
from jobmaster.testing import drain
from tests.lab.on_celery import tasks

pytestmark = pytest.mark.usefixtures("app")


def test_a_call_is_a_job_under_the_tasks_name_with_no_time_limit_and_no_repeat():
    result = tasks.add.delay(1, y=2)
    job = Job.objects.get()
    assert (job.name, job.args, job.kwargs, job.reference) == (tasks.add.name, [1], {"y": 2}, result.id)
    assert (job.lane, job.max_retries, job.timeout.days) == ("celery", 0, 36500)
    assert result.state == "PENDING"
    assert [(job.status, job.result) for job in drain()] == [("succeeded", 3)]
    assert result.get(timeout=1) == 3


def test_a_failure_reaches_the_test_the_job_the_result_and_the_errback_once(ledger, caplog):
    result = tasks.fail.apply_async(link_error=tasks.on_error.s())
    with pytest.raises(ValueError, match="as planned"):
        drain()
    assert drain() == []
    assert (Job.objects.get().status, Job.objects.get().error) == ("failed", "ValueError: as planned")
    assert (result.state, ledger.labels("errback")) == ("FAILURE", ["ValueError"])
    assert [record.name for record in caplog.records if record.levelname == "ERROR"] == ["jobmaster"]


def test_an_errback_that_fails_is_called_once_and_changes_no_result(ledger, transactional_db):
    result = tasks.fail.apply_async(link_error=tasks.on_error_fail.s())
    drain(raise_errors=False)
    assert (type(result.result), ledger.labels("errback")) == (ValueError, ["ValueError"])


def test_an_error_that_the_task_expects_is_not_logged(caplog):
    result = tasks.fail_as_expected.delay()
    with pytest.raises(ExpectedFailure, match="KeyError"):
        drain()
    assert (result.state, Job.objects.get().status, caplog.records) == ("FAILURE", "failed", [])


def test_a_base_class_hears_of_each_retry_and_all_are_one_job(ledger):
    result = tasks.flaky.delay(2)
    drain()
    assert (result.get(timeout=1), Job.objects.get().attempts) == (2, 3)
    assert ledger.labels("audit") == ["call", "retry", "call", "retry", "call", "success"]
    assert all("not yet" in error for error in Failure.objects.values_list("error", flat=True))


def test_retries_run_out_as_celery_counts_them():
    result = tasks.flaky.delay(9)
    assert [job.status for job in drain(raise_errors=False)] == ["queued", "queued", "failed"]
    assert isinstance(result.result, OSError)


def test_a_retry_from_inside_atomic_waits_with_its_new_arguments_in_its_new_queue():
    result = tasks.count_down.delay(2, countdown=60, queue="slow")
    (job,) = drain()
    assert (job.args, job.lane, job.status, result.state) == ([1], "slow", "queued", "RETRY")
    assert len(drain(advance=61)) == 1
    drain(advance=61)
    assert (result.get(timeout=1), Job.objects.count()) == (2, 1)


def test_a_retry_keeps_the_options_and_the_discretion_of_its_call():
    tasks.count_down.apply_async((1, 60), argsrepr="", jobmaster={"lane": "own", "priority": "low", "timeout": 7})
    (job,) = drain()
    assert (job.lane, job.priority, job.timeout.seconds, job.args) == ("own", jobmaster.Priority.LOW, 7, ["********"])


def test_the_job_that_tells_of_a_cancellation_has_the_tasks_lane_and_metadata():
    tasks.add.apply_async((1, 1), queue="mail", jobmaster={"metadata": {"tenant": "north"}})
    Job.objects.get().cancel()
    assert [(job.lane, job.metadata, job.status) for job in drain()] == [("mail", {"tenant": "north"}, "succeeded")]


def test_a_replacement_from_inside_atomic_gives_the_result_to_the_rest_of_the_chain():
    result = (tasks.fan_out.s(4) | tasks.add.s(100)).delay()
    drain()
    assert result.get(timeout=1) == 112


def test_a_rejected_task_runs_again_only_if_it_asks_to():
    again, dropped = tasks.reject.delay(True), tasks.reject.delay(False)
    drain(advance=5, raise_errors=False)
    assert again.get(timeout=1) == "accepted"
    assert isinstance(dropped.result, Reject)


def test_a_call_that_does_not_fit_fails_when_it_runs(app):
    result = app.send_task(tasks.add.name, [1, 2, 3])
    drain(raise_errors=False)
    assert isinstance(result.result, TypeError)


def test_a_task_that_is_enqueued_by_name_has_its_jobs_id(app):
    job = jobmaster.enqueue(tasks.describe.name, metadata={"celery": {"headers": {"tenant": "north"}}})
    drain()
    described = app.AsyncResult(str(job.pk)).get(timeout=1)
    assert (described["id"], described["headers"]) == (str(job.pk), {"tenant": "north"})


def test_a_test_can_patch_a_task_that_has_run_before():
    tasks.add.delay(1, 1)
    drain()
    with mock.patch.object(tasks.add, "run", return_value="patched"):
        result = tasks.add.delay(1, 1)
        drain()
    assert result.get(timeout=1) == "patched"


def test_a_chord_keeps_the_order_and_the_nesting_of_its_members():
    flat = chord([tasks.add.s(1, 1).set(countdown=5), tasks.add.s(2, 2) | tasks.add.s(1)], tasks.echo.s()).delay()
    inner = chain(tasks.add.s(1, 0), group(tasks.add.s(1), tasks.add.s(2)))
    nested = chord([tasks.add.s(0, 0), inner], tasks.echo.s()).delay()
    drain(advance=10)
    assert (flat.get(timeout=1), nested.get(timeout=1)) == ([2, 5], [0, [2, 3]])


def test_a_failed_member_fails_its_chord_once(ledger):
    result = chord([tasks.fail.s(), tasks.fail.s(), tasks.add.s(1, 1)], tasks.total.s().on_error(tasks.on_error.s()))()
    drain(raise_errors=False)
    with pytest.raises(ChordError, match="as planned"):
        result.get(timeout=1, follow_parents=False)
    assert (ledger.labels("errback"), ledger.labels("total")) == (["ChordError"], [])


def test_a_failed_step_fails_the_group_and_the_chord_after_it():
    in_group = (tasks.fail.s() | group(tasks.add.s(1), tasks.add.s(2))).delay()
    body = (tasks.fail.s() | chord([tasks.add.s(1), tasks.add.s(2)], tasks.total.s())).delay()
    drain(raise_errors=False)
    assert [result.state for result in (*in_group.results, body)] == ["FAILURE"] * 3


def test_a_cancellation_reaches_the_errbacks_the_rest_of_the_chain_and_the_chord(ledger):
    last = chain(tasks.add.s(1, 1).on_error(tasks.on_error.s()), tasks.add.s(1), tasks.add.s(1)).delay()
    body = chord([tasks.add.s(1, 1), tasks.add.s(2, 2)], tasks.total.s())()
    Job.objects.filter(args__0=1).cancel()
    drain()
    assert (last.state, ledger.labels("errback")) == ("REVOKED", ["TaskRevokedError"])
    assert isinstance(body.result, ChordError)


def test_a_job_that_is_retried_before_its_cancellation_is_told_succeeds(ledger):
    result = tasks.add.apply_async((1, 1), link_error=tasks.on_error.s())
    job = Job.objects.get()
    job.cancel()
    job.retry()
    drain()
    assert (result.get(timeout=1), ledger.labels("errback")) == (2, [])


def test_an_expired_task_is_skipped_and_revoked(ledger):
    result = tasks.add.apply_async((1, 1), countdown=60, expires=30, link_error=tasks.on_error.s())
    drain(advance=120)
    assert Job.objects.get(name=tasks.add.name).status == "skipped"
    assert (repr(result.result), ledger.labels("errback")) == ("TaskRevokedError('expired')", ["TaskRevokedError"])


def test_a_retry_expires_too():
    result = tasks.count_down.apply_async((1,), {"countdown": 60}, expires=30)
    drain(advance=120, raise_errors=False)
    assert result.state == "REVOKED"


def test_revoking_cancels_the_job_and_calls_no_errback(ledger):
    result = tasks.echo.apply_async(link_error=tasks.on_error.s())
    result.revoke()
    assert (Job.objects.get(name=tasks.echo.name).status, result.state) == ("cancelled", "REVOKED")
    drain()
    with pytest.raises(TaskRevokedError):
        result.get(timeout=1)
    assert ledger.entries() == []


def test_a_step_that_has_no_job_yet_can_be_revoked(ledger):
    last = chain(tasks.add.s(1, 1), tasks.echo.s(), tasks.add.s(1)).delay()
    last.parent.revoke()
    drain()
    assert (last.parent.parent.get(timeout=1), last.state, ledger.labels("echo")) == (2, "REVOKED", [])
