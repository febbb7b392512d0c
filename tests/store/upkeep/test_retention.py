import threading
import tracemalloc
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection, connections, transaction
from django.db.models.signals import post_delete
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import jobmaster
from jobmaster.coordinator.duties import RETENTION
from jobmaster.coordinator.duty import Turn
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, Failure, Job, Log, Purge, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import purge_jobs
from jobmaster.testing import drain
from tests.lab.jobs import nothing
from tests.lab.models import Invoice, Receipt
from tests.store.rows import DAY, add_history, both_databases, coordinate, finish, hourly, old_jobs, retired
from tests.support.waiting import wait_for

pytestmark = both_databases


@pytest.fixture(autouse=True)
def _keeps_an_hour(configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1h"}})


def expired():
    return purge_jobs.expired(clusters.get())


def ids_left():
    return set(Job.objects.values_list("pk", flat=True))


def test_expired_jobs_go_with_their_failures_and_logs_and_nothing_else_does():
    for status in Job.FINISHED:
        add_history(old_jobs(2, status))
    unfinished = nothing.enqueue_many([()] * 5)
    for pk, status in zip(unfinished, Job.WAITING + Job.ACTIVE, strict=True):
        table(Job, "default").filter(pk=pk).update(status=status, created_at=timezone.now() - DAY)
    kept = add_history(unfinished + old_jobs(age=timedelta(minutes=59)))

    assert (purge_jobs.count(expired()), purge_jobs.count(expired(), at_most=3)) == (8, 3)
    assert sum(purge_jobs.purge(expired())) == 8
    assert ids_left() == set(kept)
    assert (Failure.objects.count(), Log.objects.count()) == (6, 12)


@pytest.mark.parametrize("ttl", [None, 0, -1])
def test_without_a_ttl_jobs_are_kept_for_ever(configure, ttl):
    configure(CLUSTERS={"default": {"RETENTION_TTL": ttl}})
    jobs = old_jobs()
    coordinate()
    assert (expired(), ids_left()) == (None, set(jobs))


def test_a_purge_takes_only_its_cluster_age_and_statuses(configure):
    configure(CLUSTERS={"eu": {}})
    kept = old_jobs(status="failed") + old_jobs(age=DAY / 4) + finish([nothing.using(cluster="eu").enqueue().pk])
    old_jobs(3)
    assert sum(purge_jobs.purge(purge_jobs.older_than(clusters.get(), timedelta.max))) == 0
    assert sum(purge_jobs.purge(purge_jobs.older_than(clusters.get(), DAY / 2, ("succeeded",)))) == 3
    assert ids_left() == set(kept)
    with pytest.raises(InvalidOption, match="'queued' is not a finished status"):
        purge_jobs.older_than(clusters.get(), DAY, ("queued",))


def test_purging_a_selection_passes_over_its_unfinished_jobs():
    old_jobs(250, age=timedelta(0))
    kept = {nothing.enqueue().pk, *old_jobs(status="failed")}
    assert sum(purge_jobs.purge_jobs(Job.objects.exclude(status="failed"))) == 250
    assert ids_left() == kept


def test_the_projects_rows_survive_whether_their_key_sets_null_or_cascades():
    freed, kept = old_jobs(2)
    Receipt.objects.bulk_create([Receipt(job_id=freed), Receipt(job_id=kept)])
    Invoice.objects.create(job_id=kept)
    coordinate()
    assert ids_left() == {kept} == {Invoice.objects.get().job_id}
    assert list(Receipt.objects.order_by("pk").values_list("job_id", flat=True)) == [None, kept]


def test_an_unfinished_dependant_keeps_its_parent_from_any_database(migrate):
    parent = nothing.enqueue()
    migrate()
    dependant = nothing.using(cluster="new", depends_on=[parent], run_after=DAY).enqueue()
    finish([parent.pk])
    coordinate()
    assert ids_left() == {parent.pk}
    dependant.cancel()
    coordinate()
    assert ids_left() == set()


def test_a_purged_parent_changes_nothing_for_a_dependant_that_is_retried():
    (good,), (bad,) = old_jobs(), old_jobs(status="failed")
    may_run, may_not = (nothing.using(depends_on=[parent]).enqueue() for parent in (good, bad))
    may_run.cancel()
    coordinate()
    assert Job.objects.retry() == 2
    assert [job.pk for job in drain()] == [may_run.pk]
    assert jobmaster.get_job(may_not.pk).status == "cancelled"

    finish([may_run.pk, may_not.pk])
    coordinate()
    assert (Job.objects.count(), Dependency.objects.count()) == (0, 0)


def test_kept_jobs_neither_stall_a_purge_nor_are_read_by_every_pass():
    jobs = old_jobs(1800)
    Invoice.objects.bulk_create(Invoice(job_id=pk) for pk in jobs[:600] + jobs[1000:1600])
    turn = Turn(clusters.get(), may_judge=True)

    def one_pass():
        with CaptureQueriesContext(connection) as queries:
            wait_for(lambda: RETENTION.run(turn) is None)
        return sum("lab_invoice" in query["sql"] for query in queries)

    assert one_pass() > 0
    assert ids_left() == set(jobs[:600] + jobs[1000:1600])
    assert one_pass() == 0
    old_jobs(age=DAY / 2)
    assert one_pass() == 1
    assert Job.objects.count() == 1200


def test_a_longer_ttl_stops_the_pass_that_is_under_way(configure):
    old_jobs(700)
    turn = Turn(clusters.get(), may_judge=True)
    assert RETENTION.run(turn) == 0
    configure(CLUSTERS={"default": {"RETENTION_TTL": "30d"}})
    turn.cluster = clusters.get()
    assert RETENTION.run(turn) is None
    assert Job.objects.count() == 200


def test_memory_is_flat_under_a_global_post_delete_receiver():
    def peak(count):
        add_history(old_jobs(count))
        tracemalloc.start()
        try:
            assert sum(purge_jobs.purge(expired())) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def receiver(instance, **kwargs):
        heard.append(instance)

    heard = []
    post_delete.connect(receiver)
    try:
        assert peak(1000) * 1.5 > peak(4000)
    finally:
        post_delete.disconnect(receiver)
    assert heard == []


def test_two_purgers_share_the_work():
    add_history(old_jobs(3000))
    start, removed = threading.Barrier(2), []

    def purger():
        try:
            start.wait()
            removed.append(sum(purge_jobs.purge(expired())))
        finally:
            connection.close()

    threads = [threading.Thread(target=purger) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(removed), sum(removed)) == (2, 3000)
    assert (Job.objects.count(), Failure.objects.count(), Log.objects.count()) == (0, 0, 0)


@pytest.mark.postgresql
def test_a_locked_job_is_passed_over():
    locked, *_ = old_jobs(5)

    def purger():
        list(purge_jobs.purge(expired()))
        connection.close()

    with transaction.atomic():
        Job.objects.select_for_update().get(pk=locked)
        thread = threading.Thread(target=purger)
        thread.start()
        thread.join()
    assert ids_left() == {locked}


@contextmanager
def another_purger_has(ids):
    """Yields that purger's cursor. What it does not commit is rolled back, as if it had died."""
    other = connections["default"].copy()
    try:
        with other.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT 1 FROM jobmaster_job WHERE id = ANY(%s) FOR UPDATE", [ids])
            yield cursor
            cursor.execute("ROLLBACK")
    finally:
        other.close()


def finish_pass(turn):
    wait_for(lambda: RETENTION.run(turn) is None)


@pytest.mark.postgresql
def test_jobs_that_another_purger_removes_are_not_taken_for_kept_ones():
    turn, theirs = Turn(clusters.get(), may_judge=True), old_jobs(2000)
    with another_purger_has(theirs) as purger:
        for _ in range(4):
            assert RETENTION.run(turn) == 0
        purger.execute("DELETE FROM jobmaster_job")
        purger.execute("COMMIT")
    finish_pass(turn)
    # Behind the place that the pass has come to, so only one that starts over finds it.
    old_jobs(age=2 * DAY)
    finish_pass(turn)
    assert ids_left() == set()


@pytest.mark.postgresql
def test_jobs_that_another_purger_drops_go_with_the_next_pass():
    turn, theirs = Turn(clusters.get(), may_judge=True), old_jobs(2000)
    with another_purger_has(theirs):
        finish_pass(turn)
    assert ids_left() == set(theirs)
    finish_pass(turn)
    assert ids_left() == set()


@pytest.mark.postgresql
def test_a_requested_purge_is_not_done_while_another_purger_may_drop_its_jobs(configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": None}})
    (theirs, kept), _ = old_jobs(2), old_jobs(status="failed")
    Invoice.objects.create(job_id=kept)
    for status in ("succeeded", "failed"):
        purge_jobs.request_purge(purge_jobs.older_than(clusters.get(), DAY / 2, (status,)), status)
    with another_purger_has([theirs, kept]):
        coordinate()
    assert ids_left() == {theirs, kept}
    assert Purge.objects.get(finished_at=None).requested_by == "succeeded"
    with another_purger_has([kept]):
        coordinate()
    assert ids_left() == {kept}
    assert not Purge.objects.filter(finished_at=None).exists()


def test_a_requested_purge_keeps_its_progress_through_a_kill(configure, processes):
    configure(CLUSTERS={"default": {"RETENTION_TTL": None}})
    add_history(old_jobs(1700))
    request = purge_jobs.request_purge(purge_jobs.older_than(clusters.get(), DAY / 2), "ops")
    dying = processes.start("jobmaster_coordinator", "--once", JOBMASTER={"IMPORTS": ["tests.lab.dies_while_purging"]})
    assert dying.finish() == -9
    request.refresh_from_db()
    assert (request.total, request.done, request.finished_at) == (1700, 1000, None)
    assert (Job.objects.count(), Failure.objects.count()) == (700, 700)

    coordinate()
    request.refresh_from_db()
    assert (request.done, Job.objects.count()) == (1700, 0)
    Purge.objects.update(finished_at=request.finished_at - 8 * DAY)
    coordinate()
    assert not Purge.objects.exists()


def test_a_retired_schedule_goes_and_its_job_still_runs():
    schedule, active, recent = retired(), hourly(), hourly("recent")
    recent.retire()
    job = nothing.enqueue()
    table(Job, "default").update(schedule=schedule)
    kept = Invoice.objects.create(schedule=retired("invoiced")).schedule
    Receipt.objects.create(schedule=schedule)
    coordinate()
    assert set(Schedule.objects.all()) == {active, recent, kept}
    assert Receipt.objects.get().schedule is None
    assert [(ran.pk, ran.status, ran.schedule) for ran in drain()] == [(job.pk, "succeeded", None)]


def test_a_code_schedule_that_an_operator_retired_stays_retired():
    jobmaster.schedule(name="in-code", every="1h")(nothing)
    coordinate()
    Schedule.objects.get().retire()
    Schedule.objects.update(retired_at=timezone.now() - DAY)
    coordinate()
    coordinate()
    assert Schedule.objects.get().status == "retired"


def test_old_events_go():
    for message, age in (("old", DAY), ("new", timedelta(0))):
        Log.objects.create(cluster="default", created_at=timezone.now() - age, level=20, logger="x", message=message)
    coordinate()
    assert Log.objects.get().message == "new"
