"""Acting on many jobs at once."""

from datetime import timedelta

import pytest
from django.db import connection

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db import paging
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.upkeep import purge_jobs
from tests.lab import jobs

pytestmark = pytest.mark.django_db
ROWS_READ = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'jobmaster%'"
ANALYZE = "ANALYZE jobmaster_job, jobmaster_dependency"
COUNT = 6 * BATCH
FAILED = "status = 'failed', finished_at = clock_timestamp() - interval '1 hour'"


@pytest.fixture
def reads_of_the_whole(django_capture_on_commit_callbacks):
    """Runs an action, and gives the statements that have read at least as many rows as it has jobs."""

    def run(action):
        found, counter = [], connection.connection.cursor()

        def count(execute, sql, *arguments):
            (before,) = counter.execute(ROWS_READ).fetchone()
            result = execute(sql, *arguments)
            if counter.execute(ROWS_READ).fetchone()[0] - before >= COUNT:
                found.append(sql[:60] + sql[sql.find(" WHERE ") :][:200])
            return result

        with connection.execute_wrapper(count), django_capture_on_commit_callbacks(execute=True):
            assert action() >= COUNT
        return found

    return run


def purge(status):
    return sum(purge_jobs.purge(purge_jobs.older_than(clusters.get(), timedelta(0), (status,))))


# The state of the jobs, and what is done to them.
OPERATIONS = {
    "run now": ("status = 'queued'", lambda backlog: backlog.filter(status="queued").run_now()),
    "cancel": ("status = 'queued'", lambda backlog: backlog.filter(status="queued").cancel()),
    "release": ("status = 'claimed', claim = id", lambda backlog: backlog.release()),
    "retry": (FAILED, lambda backlog: backlog.filter(status="failed").retry()),
    "purge": (FAILED, lambda backlog: sum(purge_jobs.purge_jobs(backlog.filter(status="failed")))),
    "retention": (FAILED, lambda _: purge("failed")),
}


@pytest.mark.postgresql
@pytest.mark.slow
@pytest.mark.parametrize("statistics", ["from before the backlog", "of the backlog"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_reads_all_its_jobs_once_and_not_for_each_batch(reads_of_the_whole, name, statistics):
    cursor, (state, operate) = connection.cursor(), OPERATIONS[name]
    jobs.nothing.using(depends_on=jobs.nothing.enqueue_many([()] * 300)).enqueue()
    cursor.execute("UPDATE jobmaster_job SET status = 'succeeded', finished_at = now(), blocked_on = NULL")
    cursor.execute("UPDATE jobmaster_dependency SET pending = false")
    cursor.execute(ANALYZE)
    ids = jobs.echo.using(run_after="5m").enqueue_many([()] * COUNT)
    summary = jobs.nothing.using(depends_on=ids, allow_failed_dependencies=True).enqueue()
    if name in ("purge", "retention"):
        summary.cancel()
    cursor.execute(f"UPDATE jobmaster_job SET {state} WHERE name = %s", [jobs.echo.name])
    if statistics == "of the backlog":
        cursor.execute(ANALYZE)
    found = reads_of_the_whole(lambda: operate(Job.objects.filter(name=jobs.echo.name)))
    # One for the selection, and one for the links of the job that waits for them all.
    assert len(found) <= 2, "\n".join(found)


def test_a_selection_may_be_longer_than_what_is_read_ahead(monkeypatch):
    monkeypatch.setattr(paging, "_READ_AHEAD", 3)
    ids = jobs.echo.enqueue_many([()] * 7)
    assert list(paging.by_id(table(Job, "default"), 2)) == [ids[:2], ids[2:3], ids[3:5], ids[5:6], ids[6:]]
    assert Job.objects.cancel() == 7
    assert purge("cancelled") == 7


def test_a_long_selection_does_not_take_in_jobs_that_are_made_meanwhile(monkeypatch):
    """Such as those that tell Celery of the cancellations."""
    monkeypatch.setattr(paging, "_READ_AHEAD", 3)
    ids = jobs.echo.enqueue_many([()] * 4)
    pages = paging.by_id(table(Job, "default"), 3)
    first = next(pages)
    jobs.echo.enqueue()
    assert [first, *pages] == [ids[:3], ids[3:]]


def test_a_job_that_leaves_the_selection_before_its_batch_is_left_alone():
    *_, last = jobs.echo.enqueue_many([()] * (BATCH + 1))
    started = []

    def start_the_last(execute, sql, *arguments):
        if "jobmaster_tally" in sql and not started:
            started.append(last)
            table(Job, "default").filter(pk=last).update(status="running", claim=last)
        return execute(sql, *arguments)

    with connection.execute_wrapper(start_the_last):
        assert Job.objects.filter(status="queued").cancel() == BATCH
    assert not Job.objects.get(pk=last).cancel_requested
