from contextlib import suppress

import pytest
from django.db import DatabaseError, IntegrityError, close_old_connections, connection, transaction
from django.db.transaction import TransactionManagementError, on_commit

from jobmaster.testing import assert_enqueued, drain, enqueued
from tests.lab import jobs
from tests.lab.models import Note


def notes():
    return list(Note.objects.order_by("pk").values_list("text", flat=True))


def insert_twice():
    Note.objects.create(pk=Note.objects.create(text="by the job").pk)


def test_the_tests_callbacks_run_once_and_first(either_db):
    calls = []
    with transaction.atomic():
        on_commit(lambda: calls.append(jobs.echo.enqueue(1)))
        on_commit(lambda: on_commit(lambda: calls.append("nested")))
    with transaction.atomic():
        on_commit(lambda: calls.append("rolled back"))
        transaction.set_rollback(True)
    assert [*drain(), "nested"] == calls
    assert (drain(), len(calls)) == ([], 2)


@pytest.mark.parametrize("fails", [False, True])
def test_a_jobs_writes_stay_and_its_callbacks_run_once(either_db, run, fails):
    def work():
        with transaction.atomic(durable=True):
            Note.objects.create(text="written")
            on_commit(lambda: jobs.write_note.enqueue("by the callback"))
        if fails:
            raise ValueError

    run(work)
    assert [one.status for one in drain(raise_errors=False)] == ["failed" if fails else "succeeded", "succeeded"]
    assert (drain(), notes()) == ([], ["written", "by the callback"])


def test_a_callback_that_raises_fails_its_job_unless_it_is_robust(either_db, run, caplog):
    run(lambda: on_commit(lambda: 1 / 0), name="strict")
    run(lambda: on_commit(lambda: {}["robust"], robust=True), name="robust")
    assert [one.status for one in drain(raise_errors=False)] == ["failed", "succeeded"]
    assert "KeyError: 'robust'" in caplog.text


def test_callbacks_that_the_test_has_captured_are_its_own(db, django_capture_on_commit_callbacks):
    calls = []
    on_commit(lambda: calls.append("before"))
    with django_capture_on_commit_callbacks(execute=True):
        on_commit(lambda: calls.append("executed"))
    with django_capture_on_commit_callbacks() as captured:
        on_commit(lambda: calls.append("by hand"))
    captured[0]()
    on_commit(lambda: calls.append("after"))
    drain()
    assert calls == ["executed", "by hand", "before", "after"]


def test_drain_inside_a_capture(db, django_capture_on_commit_callbacks, run):
    calls = []
    on_commit(lambda: calls.append("before"))
    with django_capture_on_commit_callbacks(execute=True):
        on_commit(lambda: calls.append("inside"))
        run(lambda: on_commit(lambda: calls.append("job")))
        drain()
        on_commit(lambda: calls.append("last"))
    drain()
    assert calls == ["before", "inside", "job", "last"]


@pytest.mark.parametrize("work", [insert_twice, lambda: connection.cursor().execute("SELECT nonsense")])
def test_a_failed_statement_fails_its_job_and_not_the_test(either_db, run, work):
    Note.objects.create(text="by the test")
    failing = run(work)
    jobs.write_note.enqueue("by the next job")
    with pytest.raises(DatabaseError):
        drain()
    drain()
    failing.refresh_from_db()
    assert (failing.status, notes()[0], notes()[-1]) == ("failed", "by the test", "by the next job")


def test_an_error_caught_around_atomic_is_harmless(either_db, run):
    def work():
        with suppress(IntegrityError), transaction.atomic():
            insert_twice()
        Note.objects.create(text="afterwards")

    run(work)
    assert (drain()[0].status, notes()) == ("succeeded", ["afterwards"])


def test_a_job_whose_writes_had_to_be_undone_does_not_pass_for_a_success(db, run):
    def work():
        with suppress(IntegrityError):
            insert_twice()

    run(work)
    with pytest.raises(TransactionManagementError, match=r"caught a database error.*TransactionTestCase"):
        drain()
    assert notes() == []


def test_a_transaction_left_open_fails_the_job_as_in_a_worker(either_db):
    blocks = list(connection.atomic_blocks)
    jobs.litter.enqueue("open transaction")
    with pytest.raises(TransactionManagementError, match="left a transaction open"):
        drain()
    assert (connection.atomic_blocks, notes()) == (blocks, [])


@pytest.mark.parametrize("close", [close_old_connections, lambda: connection.close()])
def test_a_job_cannot_close_the_tests_connection(db, run, close):
    Note.objects.create(text="by the test")
    raw = connection.connection
    run(lambda: close() or notes())
    assert drain()[0].result == ["by the test"]
    assert connection.connection is raw
    assert "close" not in vars(connection)


def test_a_database_that_the_test_has_not_asked_for_is_left_alone(either_db, configure):
    configure(CLUSTERS={"default": {}, "eu": {"DATABASE": "other"}})
    job = jobs.echo.enqueue()
    assert enqueued() == drain("1h") == [job]


@pytest.mark.django_db(databases=["default", "other"])
def test_clusters_in_two_databases_share_one_clock(configure):
    configure(CLUSTERS={"default": {}, "eu": {"DATABASE": "other"}})
    jobs.echo.using(run_after="2h").enqueue("home")
    jobs.echo.using(cluster="eu", run_after="1h").enqueue("eu")
    assert_enqueued(jobs.echo, count=2)
    assert [one.result for one in drain("3h")] == ["eu", "home"]
