"""A crash, a revocation or a lost connection at the worst moment."""

import time
from itertools import count

import pytest
from celery import chord, group
from celery.exceptions import TaskRevokedError
from django.db import connection
from django.utils.module_loading import import_string

from jobmaster.models import Job
from jobmaster.testing import drain
from tests.lab.on_celery import tasks
from tests.support.waiting import PATIENCE, wait_for, wait_until_finished

pytestmark = pytest.mark.usefixtures("app")


@pytest.mark.slow
def test_a_task_that_dies_after_it_has_sent_what_follows_neither_doubles_nor_fails_that(worker, ledger):
    errback = tasks.on_error.s()
    repeated = (tasks.return_die_and_repeat.s([1]) | tasks.total.s()).delay()
    unstored = (tasks.return_and_die.s([2]).set(ignore_result=True).on_error(errback) | tasks.total.s()).delay()
    replaced = tasks.replace_and_die.apply_async(([3],), link_error=errback)
    worker()
    wait_until_finished(Job.objects)
    assert [result.get(timeout=PATIENCE) for result in (repeated, unstored, replaced)] == [1, 2, 3]
    assert (sorted(ledger.labels("total")), ledger.labels("errback")) == ([[1], [2], [3]], [])


@pytest.mark.parametrize("following", [tasks.echo.s(), group(tasks.echo.s(), tasks.echo.s())])
def test_the_next_step_is_not_sent_without_the_result(monkeypatch, following):
    def fail(*args):
        raise SystemExit

    (tasks.add.s(1, 1) | following).delay()
    monkeypatch.setattr("jobmaster.integrations.celery.backend.ResultBackend.write_state", fail)
    with pytest.raises(SystemExit):
        drain()
    assert not Job.objects.filter(name=tasks.echo.name).exists()


def test_a_result_that_cannot_be_stored_fails_the_next_step_unsent(monkeypatch, ledger):
    monkeypatch.setattr("jobmaster.integrations.celery.backend.MOST_BYTES", 50_000)
    last = (tasks.echo.s("x" * 50_000) | tasks.length.s()).delay()
    drain(raise_errors=False)
    assert (last.state, ledger.labels("length")) == ("FAILURE", [])


@pytest.mark.filterwarnings("ignore:Exception raised outside body")
def test_a_group_of_which_a_member_cannot_be_sent_is_not_sent_in_part(ledger):
    unfit = tasks.echo.s().set(jobmaster={"priority": "nonsense"})
    last = (tasks.add.s(1, 1) | chord([tasks.echo.s(), unfit], tasks.total.s())).delay()
    drain(raise_errors=False)
    assert (last.state, ledger.labels("echo")) == ("FAILURE", [])


def test_a_run_that_another_has_overtaken_sends_nothing(monkeypatch, ledger):
    from jobmaster.integrations.celery import entries, running

    def trace_after_the_other_run(runner, request, plain=running.TaskRunner._trace):
        entries.mark_handed_over(Job.objects.get(name=tasks.add.name).pk)
        return plain(runner, request)

    (tasks.add.s(1, 1) | tasks.echo.s()).delay()
    monkeypatch.setattr(running.TaskRunner, "_trace", trace_after_the_other_run)
    assert [(job.name, job.status) for job in drain()] == [(tasks.add.name, "succeeded")]


@pytest.mark.postgresql
@pytest.mark.direct
@pytest.mark.parametrize("place", ["chords.set_size", "chords.count", "publishing.enqueue_one"])
def test_a_workflow_goes_on_though_each_of_its_writes_loses_its_connection_twice(monkeypatch, transactional_db, place):
    target, calls = f"jobmaster.integrations.celery.{place}", count(1)
    plain = import_string(target)

    def two_of_three_fail(*args, **kwargs):
        if next(calls) % 3:
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return plain(*args, **kwargs)

    last = (tasks.add.s(1, 1) | chord([tasks.add.s(1)], tasks.total.s()) | tasks.add.s(1)).delay()
    monkeypatch.setattr(target, two_of_three_fail)
    assert [job.status for job in drain()] == ["succeeded"] * 4
    assert last.result == 4


@pytest.mark.slow
@pytest.mark.postgresql
def test_results_age_by_the_databases_clock(worker, app):
    from jobmaster.integrations.celery.models import Entry

    before = tasks.add.delay(1, 1)
    drain()
    Entry.objects.create(key=b"expired", value=b"", stored_at=0)
    since = tasks.add.delay(2, 2)
    worker(env={"JOBMASTER_IMPORTS": "tests.lab.two_days_ahead"})
    wait_for(lambda: not Entry.objects.filter(key=b"expired").exists())
    assert (before.state, since.get(timeout=PATIENCE)) == ("SUCCESS", 4)
    assert not Entry.objects.filter(stored_at__gt=time.time() + 3600).exists()


def test_a_task_that_is_revoked_between_its_retry_and_its_end_does_not_run_again(ledger):
    result = tasks.revoked_on_retry.delay()
    drain(raise_errors=False)
    assert (type(result.result), len(ledger.labels())) == (TaskRevokedError, 1)


def test_a_step_that_is_revoked_while_its_job_is_written_does_not_run(monkeypatch, ledger, transactional_db):
    from jobmaster.integrations.celery import publishing

    def enqueue_one(*args, plain=publishing.enqueue_one):
        last.revoke()
        return plain(*args)

    last = (tasks.add.s(1, 1) | tasks.echo.s()).delay()
    monkeypatch.setattr(publishing, "enqueue_one", enqueue_one)
    drain()
    assert (last.state, ledger.labels("echo")) == ("REVOKED", [])


def test_a_member_that_is_retried_in_time_saves_its_chord():
    body = chord([tasks.add.s(1, 1), tasks.add.s(2, 2).set(countdown=60)], tasks.total.s())()
    (job := Job.objects.get(reference=body.parent[0].id)).cancel()
    drain()
    job.retry()
    drain(advance=120)
    assert body.get(timeout=1, follow_parents=False) == 6


def test_a_task_that_has_outlived_its_connection_still_succeeds(transactional_db):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no connection to lose.")
    alone, last = tasks.lose_connection.delay(), (tasks.lose_connection.s() | tasks.add.s(1)).delay()
    body = chord([tasks.lose_connection.s()], tasks.total.s())()
    drain(raise_errors=False)
    assert [result.result for result in (alone, last, body)] == [1, 2, 1]


def test_extended_results_keep_no_secret_of_a_task_that_never_ran(settings, celery_models):
    settings.CELERY_RESULT_EXTENDED = True
    card = "4000-1111-2222"
    later, cancelled = (tasks.fail.s() | tasks.charge.s(card=card)).delay(), tasks.charge.delay(5, card)
    by_position = (tasks.fail.s() | tasks.charge.s(card)).delay()
    Job.objects.get(reference=cancelled.id).cancel()
    drain(raise_errors=False)
    assert [result.state for result in (later, by_position, cancelled)] == ["FAILURE", "FAILURE", "REVOKED"]
    assert card not in str([bytes(value) for value in celery_models[0].objects.values_list("value", flat=True)])
