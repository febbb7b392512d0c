import time
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job, Reprieve, Schedule
from jobmaster.queries import job_detail
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import expiry, recover
from jobmaster.store.jobs.claim import claim
from jobmaster.store.jobs.settle import settle
from jobmaster.store.jobs.start import start
from jobmaster.testing import drain
from jobmaster.values.attempts import Claimant, Ending
from jobmaster.worker.runner.protocol import start_by
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take, uncommitted
from tests.store.rows import both_databases, coordinate
from tests.support.waiting import wait_for, wait_for_status

pytestmark = both_databases
HOUR = timedelta(hours=1)
fleeting = jobs.echo.using(expires="1h")
unique = jobs.echo.using(unique_key="key")


def backdate(*ones):
    table(Job, "default").filter(pk__in=[one.pk for one in ones]).update(expires_at=timezone.now() - HOUR)


def status_of(one):
    return jobmaster.get_job(one.pk).status


def test_a_duration_counts_from_when_the_job_is_due():
    eve_of_summer_time = datetime(2040, 3, 24, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    for run_after in (None, "2d", eve_of_summer_time):
        call = jobs.echo.using(expires="24h", run_after=run_after)
        made = call.enqueue()
        for one in (made, *Job.objects.filter(pk__in=[made.pk, *call.enqueue_many([()])])):
            assert one.expires_at.astimezone(UTC) - one.run_after.astimezone(UTC) == 24 * HOUR
    assert jobmaster.enqueue(jobs.echo.name, expires=eve_of_summer_time).expires_at == eve_of_summer_time


def test_an_expired_job_is_skipped_with_its_dependants_and_can_be_retried():
    late = jobs.echo.using(expires=datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC), on_failure=jobs.nothing).enqueue()
    dependant, timely = jobs.echo.using(depends_on=late).enqueue(), fleeting.enqueue()
    assert drain() == [timely]
    late.refresh_from_db()
    assert (late.status, late.attempts, status_of(dependant)) == ("skipped", 0, "cancelled")
    assert late.error == "Expired at 2020-01-02 03:04:05 UTC, before it could start."
    assert "retry" in job_detail.detail(late, payloads=True)["operations"]
    late.retry()
    assert (late.expires_at, drain()) == (None, [late])


def test_a_job_that_has_started_keeps_its_retries():
    flaky = jobs.fail.using(expires="1m", retry_delay="1h").enqueue(times=1)
    drain(advance="2h", raise_errors=False)
    assert status_of(flaky) == "succeeded"


def test_a_job_that_has_slept_past_its_expiry_resumes_even_after_it_was_given_back():
    @job(name="sleeper", takes_context=True, expires="1m", max_retries=0)
    def sleeper(context):
        context.sleep("nap", "1h")

    asleep = sleeper.enqueue()
    drain(advance="5m")
    asleep.run_now()
    batch = claim(clusters.get(), Claimant(uuid4(), frozenset(["sleeper"])), "default", {asleep.priority: 1}, {})
    (taken,) = start(clusters.get(), batch.claims)
    settle(clusters.get(), [taken.end(Ending.UNSTARTED, time.monotonic())])
    drain()
    assert status_of(asleep) == "succeeded"


def test_it_expires_wherever_it_waits_and_gives_up_its_place():
    limited = jobs.echo.using(concurrency_limit=1)
    holder = limited.enqueue()
    running = start(clusters.get(), take())
    lanes.set_paused(clusters.get(), "paused", True)
    places = [{"run_after": "30d"}, {"depends_on": holder}, {"lane": "paused"}, {"concurrency_limit": 1}]
    waiting = [fleeting.using(**place).enqueue() for place in places]
    behind = limited.enqueue()
    assert take() == []
    assert [status_of(one) for one in waiting] == ["held", "blocked", "queued", "blocked"]
    assert 3000 < expiry.sweep(clusters.get()) <= 3600
    succeed(running)
    # The last has been let through to the slot, which must go to the next in line.
    backdate(*waiting)
    coordinate()
    assert {status_of(one) for one in waiting} == {"skipped"}
    assert [taken.job.id for taken in take()] == [str(behind.pk)]


@pytest.mark.parametrize("options", [{}, {"unique_key": "key"}, {"concurrency_limit": 1}, {"rate_limit": "1/h"}])
def test_a_job_that_expires_after_its_claim_does_not_start(options):
    late = fleeting.using(**options).enqueue()
    (taken,) = take()
    assert taken.job.needs_recorded_start
    backdate(late)
    assert start(clusters.get(), [taken]) == []
    settle(clusters.get(), [taken.end(Ending.UNSTARTED, time.monotonic())])
    assert status_of(late) == "skipped"
    assert [jobs.echo.using(**options).enqueue()] == drain()


def test_a_runner_is_told_to_begin_by_the_expiry_and_a_start_that_it_missed_does_not_count():
    late = fleeting.enqueue()
    (taken,) = start(clusters.get(), take())
    assert 3000 < start_by([taken]) - time.monotonic() <= 3600
    backdate(late)
    settle(clusters.get(), [taken.end(Ending.UNSTARTED, time.monotonic())])
    late.refresh_from_db()
    assert (late.status, late.attempts, late.started_at) == ("skipped", 0, None)


def test_a_vanished_workers_job_expires_only_if_it_had_not_begun():
    begun, buffered = fleeting.using(retry_delay=0).enqueue(), fleeting.enqueue()
    start(clusters.get(), take()[:1])
    backdate(begun, buffered)
    assert recover.recover(clusters.get()) == 2
    assert (drain(), status_of(buffered)) == ([begun], "skipped")


@pytest.mark.parametrize(
    ("first", "second", "hours"), [("1h", "2h", 2), ("2h", "1h", 2), ("1h", None, None), (None, "1h", None)]
)
def test_absorbing_a_duplicate_keeps_the_later_expiry(first, second, hours):
    waiting = unique.using(expires=first).enqueue()
    absorbed = unique.using(expires=second).enqueue()
    assert absorbed == waiting
    assert (absorbed.expires_at and round((absorbed.expires_at - timezone.now()) / HOUR)) == hours
    assert not Reprieve.objects.exists()


@pytest.mark.postgresql
def test_callers_that_extend_an_expiry_wait_for_nobody_and_keep_the_job_from_expiring():
    waiting = unique.using(expires="1h").enqueue()
    backdate(waiting)
    with uncommitted(unique.using(expires="2h").enqueue) as one, uncommitted(unique.using(expires="3h").enqueue) as two:
        assert one == two == waiting
        coordinate()
        assert status_of(waiting) == "queued"
    assert drain() == [waiting]


def test_a_later_expiry_counts_though_its_caller_died_just_after_the_commit(monkeypatch):
    waiting = unique.using(expires="1h").enqueue()
    backdate(waiting)
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "on_commit", lambda *args, **kwargs: None)
        unique.using(expires="2h").enqueue()
    assert drain() == [waiting]


def test_an_occurrence_expires_from_its_instant_and_a_backfill_from_now():
    @job(name="poll", expires="10m")
    def poll(): ...

    lanes.set_paused(clusters.get(), "cron", True)
    schedule = Schedule.objects.create(name="poll", job_name="poll", cron="@hourly")
    drain(advance="1h")
    occurrence = schedule.jobs.get()
    assert occurrence.expires_at - occurrence.scheduled_for == timedelta(minutes=10)
    lanes.set_paused(clusters.get(), "cron", False)
    old = schedule.backfill(timezone.now() - 5 * HOUR, timezone.now() - 3 * HOUR)
    assert len(old) == 2 and set(old) <= set(drain())


def test_the_expiry_goes_with_a_migration(migrate_anywhere):
    later = fleeting.using(run_after="1d", expires=timezone.now() + HOUR).enqueue()
    migrate_anywhere()
    coordinate()
    drain(advance="2h")
    assert (jobmaster.get_job(later.pk).cluster, status_of(later)) == ("new", "skipped")


def test_the_sweep_reads_only_the_jobs_that_may_expire():
    jobs.echo.enqueue_many([()] * 3000)
    fleeting.enqueue()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE jobmaster_job")
        cluster = clusters.get()
        with CaptureQueriesContext(connection) as queries:
            expiry.sweep(cluster)
        cursor.execute(f"{connection.ops.explain_query_prefix()} {queries[0]['sql']}")
        assert "jobmaster_job_expiring" in str(cursor.fetchall())


def test_a_waiting_jobs_expiry_can_be_moved():
    late = fleeting.using(run_after="1m").enqueue()
    late.run_after, late.expires_at = "2h", "3h"
    late.save()
    assert drain(advance="4h") == [late]


@pytest.mark.parametrize(
    ("value", "message"), [(0, "longer than zero"), (datetime.fromisoformat("2040-01-01"), "naive"), ("x", "not a")]
)
def test_a_bad_expiry_is_refused(value, message):
    with pytest.raises(InvalidOption, match=f"expires: .*{message}"):
        jobs.echo.using(expires=value)


def test_a_definition_cannot_expire_at_a_fixed_time():
    with pytest.raises(InvalidOption, match="only a call can give a datetime"):
        job(expires=timezone.now())(lambda: None)


@pytest.mark.slow
def test_a_worker_without_a_coordinator_skips_what_expired_behind_a_slow_job(processes, configure, ledger):
    configure(WORKER={"PROCESSES": 1})
    processes.worker("--no-coordinator")
    wait_for_status(jobs.mark.using(expires="10m").enqueue("slow", gate="go"), "running")
    late = jobs.mark.using(expires="200ms").enqueue("late")
    timely = jobs.mark.using(expires="10m").enqueue("timely")
    wait_for(lambda: timezone.now() > late.expires_at)
    ledger.open("go")
    assert (late.wait_finished(60).status, timely.wait_finished(60).status) == ("skipped", "succeeded")
    assert ledger.labels() == ["slow", "timely"]
