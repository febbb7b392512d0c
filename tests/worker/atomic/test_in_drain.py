import logging
from contextlib import suppress

import pytest
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import DatabaseError, connection, transaction

import jobmaster
from jobmaster import job, signals
from jobmaster.coordinator.loop import run_once
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Cluster, Job, Log, Schedule, Tally
from jobmaster.process import startup
from jobmaster.store.cluster import clusters
from jobmaster.testing import drain
from tests.lab.jobs import echo
from tests.lab.models import Note, Receipt
from tests.store.rows import both_databases, rows_of

logger = logging.getLogger(__name__)


@pytest.fixture(params=["db", "transactional_db"])
def either_kind_of_test(request):
    request.getfixturevalue(request.param)


def run(then, **options):
    """A job that writes a note, enqueues another job, and then does this."""

    @job(name="lab.atomic", atomic=True, **{"max_retries": 0} | options)
    def write():
        Note.objects.create(text="written")
        echo.enqueue()
        return then()

    enqueued = write.enqueue()
    drain(raise_errors=False)
    enqueued.refresh_from_db()
    assert Note.objects.count() == Job.objects.filter(name=echo.name).count() == (enqueued.status == "succeeded")
    return enqueued


def raising(error):
    def then(*args):
        raise error

    return then


def swallow_a_database_error():
    with suppress(DatabaseError):
        Note.objects.create(text=None)


def test_a_success_is_stored_whole(either_kind_of_test):
    def then():
        logger.warning("said")
        jobmaster.current_context().progress(3, 4)
        return {"total": 5}

    done = run(then)
    assert (done.status, done.attempts, done.result, done.progress["done"]) == ("succeeded", 1, {"total": 5}, 3)
    assert done.created_at <= done.started_at <= done.finished_at
    assert [line.message for line in Log.objects.filter(job_id=done.pk)] == ["said"]
    assert [(row.outcome, row.count) for row in Tally.objects.filter(name=done.name)] == [("succeeded", 1)]


@pytest.mark.parametrize(
    ("then", "status", "error"),
    [
        (raising(ValueError("no")), "failed", "ValueError: no"),
        (raising(jobmaster.Snooze("1d")), "held", ""),
        (lambda: transaction.set_rollback(True), "failed", "marked for rollback"),
        (swallow_a_database_error, "failed", "marked for rollback"),
        (object, "succeeded", "The result was not stored"),
    ],
)
def test_its_writes_stay_only_if_it_succeeds(either_kind_of_test, then, status, error):
    done = run(then)
    assert done.status == status
    assert error in done.error


def test_an_error_in_a_callback_is_logged_and_the_others_still_run(either_kind_of_test):
    called = []

    def then():
        transaction.on_commit(raising(ValueError("in a callback")))
        transaction.on_commit(lambda: called.append(Job.objects.get(name="lab.atomic").status))

    done = run(then, max_retries=3)
    assert (done.status, done.attempts, called) == ("succeeded", 1, ["succeeded"])
    assert "in a callback" in Log.objects.get(job_id=done.pk).message


def test_a_commit_that_the_database_refuses_is_a_failure(transactional_db):
    done = run(lambda: Receipt.objects.create(job_id="0" * 32).pk)
    assert (done.status, "IntegrityError" in done.error) == ("failed", True)
    assert not Tally.objects.filter(outcome="succeeded").exists()


def test_a_job_cannot_commit_by_itself_and_still_succeed(transactional_db):
    @job(atomic=True, max_retries=0)
    def hasty():
        connection.cursor().execute("COMMIT")

    hasty.enqueue()
    assert "ended its own transaction" in drain(raise_errors=False)[0].error


def test_middleware_is_inside_the_transaction_and_the_signals_are_outside(transactional_db):
    seen = []

    def middleware(context, call_next):
        seen.append(("middleware", connection.in_atomic_block))
        return [call_next()]

    def receiver(outcome="started", **kwargs):
        seen.append((outcome, connection.in_atomic_block))

    signals.job_started.connect(receiver)
    signals.job_finished.connect(receiver)
    try:
        assert run(lambda: 1, middleware=[middleware]).result == [1]
    finally:
        signals.job_started.disconnect(receiver)
        signals.job_finished.disconnect(receiver)
    assert seen[:3] == [("started", False), ("middleware", True), ("succeeded", False)]


def test_middleware_that_swallows_an_error_does_not_commit_half_a_job(db):
    def forgiving(context, call_next):
        with suppress(ValueError):
            call_next()

    @job(atomic=True, middleware=[forgiving])
    def half():
        Note.objects.create(text="half")
        raise ValueError

    half.enqueue()
    assert (drain()[0].status, Note.objects.count()) == ("succeeded", 0)


def test_async_middleware_keeps_the_job_in_its_transaction(transactional_db):
    async def middleware(context, call_next):
        return await call_next()

    assert run(raising(ValueError()), middleware=[middleware]).status == "failed"


def test_an_async_job_is_refused(db):
    async def waits():
        pass

    with pytest.raises(InvalidOption, match="an async job cannot be atomic"):
        job(atomic=True)(waits)
    job(name="lab.disguised", atomic=True)(lambda: waits()).enqueue()
    assert "an async job cannot be atomic" in drain(raise_errors=False)[0].error


@pytest.mark.parametrize("given", ["eu", "", 1, None])
def test_an_unknown_alias_is_refused(given):
    with pytest.raises(InvalidOption, match=r"an alias in DATABASES \(default, other\)"):
        job(atomic=given)(lambda: None)


@both_databases
class TestAnotherDatabase:
    @pytest.fixture(autouse=True)
    def _two_clusters(self, configure):
        configure(CLUSTERS={"default": {}, "new": {"DATABASE": "other"}, "beside": {}})

    @staticmethod
    def define(**options):
        return job(name="lab.atomic", **options)(lambda db="default": Note.objects.using(db).create(text="").pk)

    def test_a_job_is_enqueued_only_in_its_own(self):
        abroad = self.define(atomic=" other ")
        for enqueue in (abroad.enqueue, lambda: jobmaster.enqueue("lab.atomic")):
            with pytest.raises(InvalidOption, match="cannot run in the cluster 'default', which is in 'default'"):
                enqueue()
        abroad.using(cluster="new").enqueue("other")
        assert (drain()[0].status, Note.objects.using("other").count()) == ("succeeded", 1)

    def test_a_job_with_a_step_database_is_enqueued_only_there(self):
        with pytest.raises(InvalidOption, match="its writes to the database 'other'"):
            self.define(step_database="other").enqueue()
        with pytest.raises(InvalidOption, match="cannot have steps"):
            self.define(step_database="other", atomic=True)

    def test_a_job_from_before_it_was_atomic_fails_without_running(self):
        self.define().using(cluster="new").enqueue()
        self.define(atomic=True)
        (failed,) = drain(raise_errors=False)
        assert (failed.status, Note.objects.count()) == ("failed", 0)
        assert "cannot run in the cluster 'new'" in failed.error

    def test_its_cluster_may_migrate_only_within_it(self, configure):
        self.define(atomic=True)
        with pytest.raises(ValidationError, match=r"lab\.atomic commits together"):
            Cluster(name="default", migrate_to="new").save()
        Cluster(name="default", migrate_to="beside").save()
        configure(CLUSTERS={"default": {"MIGRATE_TO": "new"}})
        with pytest.raises(ImproperlyConfigured, match=r"'MIGRATE_TO'.*lab\.atomic commits together"):
            startup.prepare(None)

    def test_a_guest_of_a_migrating_cluster_stays_and_runs_there(self):
        guest = self.define(atomic=True)
        schedule = Schedule.objects.create(name="daily", job_name=guest.name, cron="0 0 1 1 *", cluster="beside")
        Cluster(name="beside", migrate_to="new").save()
        stays, leaves = (one.using(cluster="beside").enqueue() for one in (guest, echo))
        (problem,) = run_once(clusters.get("beside"))
        assert "daily stays, because its job commits in the database 'default'" in problem
        drain()
        assert (rows_of(stays.pk), rows_of(leaves.pk)[0][0]) == ([("beside", "succeeded")], "new")
        assert Schedule.objects.get(pk=schedule.pk).cluster == "beside"
