"""Whoever waits for a task gets a final state, whatever becomes of its job."""

from datetime import timedelta

import pytest
from celery import chord
from celery.exceptions import ChordError

import jobmaster
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import purge_jobs
from jobmaster.testing import drain
from jobmaster.values.payload import Encrypted
from tests.lab.on_celery import middleware, tasks

pytestmark = pytest.mark.usefixtures("app")


@pytest.fixture
def through(configure, nothing_shared):
    return lambda *names: configure(MIDDLEWARE=[f"{middleware.__name__}.{name}" for name in names])


@pytest.mark.parametrize(
    ("name", "state", "error"), [("skip", "REVOKED", "TaskRevokedError"), ("refuse", "FAILURE", "Fail")]
)
def test_middleware_that_calls_no_job_at_all(through, ledger, name, state, error):
    through(name)
    last = (tasks.add.s(1, 1).on_error(tasks.on_error.s()) | tasks.add.s(1)).delay()
    body = chord([tasks.add.s(1, 1)], tasks.total.s())()
    drain(raise_errors=False)
    assert (last.parent.state, last.state, ledger.labels("errback")) == (state, state, [error])
    assert isinstance(body.result, ChordError)


def test_middleware_that_swallows_errors_neither_ends_the_retries_nor_tells_twice(through, ledger):
    through("swallow")
    result = tasks.flaky.apply_async([9], link_error=tasks.on_error.s())
    assert len(drain()) == 3
    assert (result.state, ledger.labels("errback")) == ("FAILURE", ["OSError"])


def test_a_failure_below_async_middleware_is_final_and_told_once(through, ledger, transactional_db):
    through("pass_on_async")
    result = tasks.fail.apply_async(link_error=tasks.on_error.s(), jobmaster={"max_retries": 1})
    assert [job.status for job in drain(advance="1h", raise_errors=False)] == ["failed"]
    assert (type(result.result), ledger.labels("errback")) == (ValueError, ["ValueError"])


def delete(jobs):
    jobs.delete()


def cancel_and_delete(jobs):
    for job in jobs:
        job.cancel()
        job.delete()


def cancel_and_purge(jobs):
    count = jobs.cancel()
    assert sum(purge_jobs.purge(purge_jobs.older_than(clusters.get(), timedelta(0)))) == count


@pytest.mark.parametrize("remove", [delete, cancel_and_delete, cancel_and_purge])
def test_a_job_that_has_gone(app, ledger, remove):
    last = (tasks.add.s(1, 1).on_error(tasks.on_error.s()) | tasks.add.s(1)).delay()
    body = chord([tasks.echo.s("x" * 100_000)], tasks.total.s())()
    secret = tasks.charge.delay(1, "4242424242424242")
    by_name = app.AsyncResult(str(jobmaster.enqueue(tasks.describe.name).pk))
    remove(Job.objects.all())
    assert [(job.status, job.envelope) for job in drain()] == [("succeeded", None)] * 4
    assert [result.state for result in (last.parent, last, secret, by_name)] == ["REVOKED"] * 4
    assert (type(body.result), ledger.labels("errback")) == (ChordError, ["TaskRevokedError"])


def test_deleting_a_finished_job_tells_nobody():
    tasks.fail.delay()
    drain(raise_errors=False)
    Job.objects.get().delete()
    assert not Job.objects.exists()


def damaged(token, at=20):
    return token[:at] + ("a" if token[at] != "a" else "b") + token[at + 1 :]


@pytest.mark.parametrize("at", [20, 0], ids=["its text", "its key's id"])
def test_a_message_that_cannot_be_decrypted(at):
    result = tasks.charge.delay(1, "4242424242424242")
    table(Job, "default").update(envelope=damaged(Job.objects.get().envelope, at))
    assert drain(advance="30d", raise_errors=False)[-1].status == "succeeded"
    assert (result.state, "CannotDecrypt" in str(result.result)) == ("FAILURE", not at)


def test_deleting_a_job_whose_message_cannot_be_decrypted():
    result = tasks.charge.delay(1, "4242424242424242")
    table(Job, "default").update(envelope=damaged(Job.objects.get().envelope))
    Job.objects.get().delete()
    drain()
    assert result.state == "REVOKED"


def test_a_cancellation_is_told_though_the_jobs_arguments_are_damaged(ledger):
    last = (tasks.charge.s(1, "4242424242424242").on_error(tasks.on_error.s()) | tasks.add.s(1)).delay()
    table(Job, "default").update(args=[1, Encrypted(damaged(Job.objects.get().args[1].token))])
    Job.objects.get().cancel()
    drain()
    assert (last.parent.state, last.state, ledger.labels("errback")) == ("REVOKED", "REVOKED", ["TaskRevokedError"])


def test_a_task_whose_arguments_are_damaged(ledger):
    last = (tasks.charge.s(1, "4242424242424242").on_error(tasks.on_error.s()) | tasks.add.s(1)).delay()
    table(Job, "default").update(args=[1, Encrypted(damaged(Job.objects.get().args[1].token))])
    assert drain()[0].status == "failed"
    assert (last.parent.state, last.state, ledger.labels("errback")) == ("FAILURE", "FAILURE", ["WorkerLostError"])
