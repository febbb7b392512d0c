import asyncio

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction

import jobmaster
from jobmaster.exceptions import InvalidOption, InvalidTransition, UnknownJob
from jobmaster.models import Job
from jobmaster.store.jobs import watching
from jobmaster.testing import drain
from tests.lab import jobs
from tests.store.jobs.steps import elsewhere
from tests.store.rows import both_databases, coordinate

pytestmark = both_databases


@pytest.fixture
def meanwhile(monkeypatch):
    """Has some work done on another connection after the first look."""

    def after_the_first_look(work):
        todo, look = [work], watching._look

        def look_and_work(job):
            is_finished = look(job)
            if todo:
                elsewhere(todo.pop())
            return is_finished

        monkeypatch.setattr(watching, "_look", look_and_work)

    return after_the_first_look


def test_it_returns_the_job_however_it_ended(meanwhile):
    good, bad = jobs.echo.enqueue(5), jobs.fail.using(max_retries=0).enqueue()
    meanwhile(lambda: drain(raise_errors=False))
    assert good.wait_finished("1m") is good
    assert (good.result, bad.wait_finished(0).status) == (5, "failed")


def test_the_async_twin_leaves_the_loop_free():
    async def wait_and_cancel(job):
        waiting = asyncio.ensure_future(job.await_finished("1m"))
        await asyncio.sleep(0.02)
        assert not waiting.done()
        await asyncio.to_thread(elsewhere, lambda: jobmaster.get_job(job.pk).cancel())
        return await waiting

    assert async_to_sync(wait_and_cancel)(jobs.echo.enqueue()).status == "cancelled"


def test_it_gives_up_after_its_timeout():
    job = jobs.echo.enqueue()
    for wait in (job.wait_finished, async_to_sync(job.await_finished)):
        with pytest.raises(TimeoutError, match="is still queued after 30ms"):
            wait("30ms")
    with pytest.raises(InvalidOption, match="timeout: None is not a duration"):
        job.wait_finished(None)


def test_it_follows_a_job_to_another_database(migrate, meanwhile):
    migrate()
    job = jobs.echo.enqueue()
    meanwhile(lambda: (coordinate(), drain()))
    assert (job.wait_finished("1m").cluster, job._state.db) == ("new", "other")


def test_a_job_that_is_deleted_meanwhile_is_unknown(meanwhile):
    meanwhile(Job.objects.all().delete)
    with pytest.raises(UnknownJob):
        jobs.echo.enqueue().wait_finished("1m")


@pytest.mark.parametrize("how", ["enqueued", "enqueued from another database", "absorbed", "retried"])
def test_it_is_refused_in_the_transaction_that_the_job_waits_for(how):
    unique = jobs.echo.using(unique_key="key")
    unique.enqueue()
    cancelled = jobs.echo.enqueue()
    cancelled.cancel()
    with transaction.atomic(using="other" if "another" in how else "default"):
        job = {"absorbed": unique.enqueue, "retried": lambda: cancelled.retry() or cancelled}.get(
            how, jobs.echo.enqueue
        )()
        with pytest.raises(InvalidTransition, match="may not run until the commit"):
            job.wait_finished("1m")
    assert job in drain()


@pytest.mark.postgresql
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_another_transaction_may_wait_whatever_its_snapshot(level, meanwhile):
    job = jobs.echo.enqueue(5)
    meanwhile(drain)
    with transaction.atomic():
        connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        assert job.wait_finished("1m").result == 5
        jobs.echo.enqueue()
    assert Job.objects.count() == 2


@pytest.mark.sqlite
def test_on_sqlite_any_transaction_would_keep_the_worker_waiting():
    job = jobs.echo.enqueue()
    with transaction.atomic(), pytest.raises(InvalidTransition):
        job.wait_finished("1m")
