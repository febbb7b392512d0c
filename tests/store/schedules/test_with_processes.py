import signal
import time
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from jobmaster.models import Job, Schedule
from tests.lab import jobs
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.slow
def test_four_coordinators_fire_each_instant_once_though_one_is_killed_mid_pass(processes, configure, create):
    unrelated = create("unrelated", cron="@yearly")
    due = [create(str(n), every="1h", misfire="catch_up") for n in range(200)]
    configure(IMPORTS=["tests.lab.dies_while_firing"])
    doomed = processes.coordinator()
    configure(IMPORTS=[])
    Schedule.objects.exclude(name="unrelated").update(next_run_at=timezone.now())
    assert doomed.finish() == -signal.SIGKILL
    assert not Job.objects.exists()
    survivors = [processes.start("jobmaster_coordinator") for _ in range(3)]
    for round_number in (1, 2):
        deadline = time.monotonic() + 60
        while Job.objects.count() < 200 * round_number and time.monotonic() < deadline:
            unrelated.metadata = {"saved": time.monotonic()}
            unrelated.save()
        for survivor in survivors:
            processes.once_live(survivor)
        if round_number == 1:
            Schedule.objects.exclude(name="unrelated").update(next_run_at=timezone.now())
    assert [survivor.stop() for survivor in survivors] == [0] * 3
    assert sorted(Job.objects.values_list("schedule", flat=True)) == sorted([one.pk for one in due] * 2)


@pytest.mark.slow
@pytest.mark.direct
def test_a_coordinator_sleeps_until_the_instant_and_not_for_a_poll(processes, configure, create, ledger):
    configure(WORKER={"POLL_INTERVAL": "1h"}, CRON={"MISFIRE_GRACE": "1h"})
    processes.worker()
    ticking = create(job_name=jobs.mark.name, cron="* * * * * *", misfire="catch_up")
    wait_for(lambda: len(ledger.labels()) >= 3)
    ticking.pause()
    runs = list(ticking.jobs.order_by("pk")[:3])
    assert [run.scheduled_for - runs[0].scheduled_for for run in runs] == [timedelta(seconds=n) for n in range(3)]
    assert all(run.created_at >= run.scheduled_for for run in runs)


def test_a_catch_up_runs_in_order_on_many_workers_and_starves_nothing(processes, create, ledger):
    for _ in range(3):
        processes.worker("--processes", 1)
    long_ago = timezone.now() - timedelta(hours=30, minutes=30)
    eager = create(job_name=jobs.mark.name, kwargs={"gate": "go"}, every="1h", start_at=long_ago, misfire="catch_up")
    Schedule.objects.update(next_run_at=long_ago)
    wait_for(ledger.labels)
    wait_for_status(jobs.echo.enqueue(), "succeeded")
    ledger.open("go")
    wait_until_finished(eager.jobs)
    order = [start["scheduled_for"] for start in ledger.entries("start")]
    assert (len(order), order, ledger.most_at_once()) == (31, sorted(order), 1)


def test_the_cron_lane_has_its_own_number_of_processes(processes, configure, create, ledger):
    configure(CRON={"PROCESSES": 2})
    schedule = create(job_name=jobs.mark.name, kwargs={"gate": "go"}, cron="@yearly", overlap="allow")
    for _ in range(5):
        schedule.trigger()
    processes.worker()
    wait_for(lambda: schedule.jobs.filter(status="running").count() == 2)
    ledger.open("go")
    wait_until_finished(schedule.jobs)
    assert ledger.most_at_once() == 2


@pytest.mark.slow
@pytest.mark.postgresql
def test_a_process_clock_two_days_ahead_fires_nothing_and_ends_no_lease(processes, configure, create, ledger):
    processes.worker("--no-coordinator", "--processes", 1)
    running = wait_for_status(jobs.mark.enqueue(gate="go"), "running")
    daily, later = create(every="1d"), jobs.echo.using(run_after="5m").enqueue()
    held, due = jobs.echo.using(run_after="1d").enqueue(), jobs.tell_the_time.enqueue()
    skewed = {"JOBMASTER_IMPORTS": "tests.lab.two_days_ahead"}
    processes.burst(env=skewed)
    assert wait_for_status(due, "succeeded").result > timezone.now() + timedelta(days=1)
    assert due.finished_at <= connection.cursor().execute("SELECT now()").fetchone()[0]
    assert not daily.jobs.exists()
    assert [Job.objects.get(pk=one.pk).status for one in (running, later, held)] == ["running", "queued", "held"]
