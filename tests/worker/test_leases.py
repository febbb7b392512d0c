"""Workers that vanish, freeze, or only seem to."""

import signal
from datetime import timedelta

import psutil
import pytest
from django.db import transaction
from django.utils import timezone

from jobmaster.models import Job, Log, Worker
from jobmaster.store.db.transactions import table
from tests.lab import jobs
from tests.lab.models import Note
from tests.support.processes import is_alive
from tests.support.waiting import wait_for, wait_for_status


@pytest.fixture
def short_lease(configure):
    configure(WORKER={"CLAIM_LEASE": "3s", "HEARTBEAT_INTERVAL": "300ms"})


@pytest.mark.slow
def test_a_dead_workers_jobs_are_recovered(processes, short_lease, ledger):
    doomed = processes.worker()
    again = jobs.mark.using(retry_delay=0).enqueue("again", gate="go")
    once = jobs.mark.using(max_retries=0).enqueue("once", gate="go")
    wait_for_status(again, "running")
    wait_for(lambda: len(ledger.labels()) == 2)
    doomed.signal_all(signal.SIGKILL)
    ledger.open("go")
    survivor = processes.worker()
    assert (wait_for_status(again, "succeeded").attempts, again.failures.get().kind) == (2, "lost")
    assert wait_for_status(once, "failed").error == "Its worker vanished."
    assert sorted(ledger.labels()) == ["again", "again", "once"]
    assert "Recovered 2 job(s)" in Log.objects.get(job=None).message
    wait_for(lambda: f"ERROR   tests.lab.jobs.mark {once.pk} failed for good" in survivor.output)


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_coordinator_recovers_jobs_though_the_server_closes_its_idle_connections(processes, configure):
    # Its connection is closed between any two heartbeats, which must not count as a break in its contact.
    configure(WORKER={"CLAIM_LEASE": "3s", "HEARTBEAT_INTERVAL": "1s"})
    doomed = processes.worker("--no-coordinator")
    orphan = wait_for_status(jobs.mark.using(max_retries=0).enqueue(gate="go"), "running")
    doomed.signal_all(signal.SIGKILL)
    processes.coordinator(env={"PGOPTIONS": "-c idle_session_timeout=700"})
    assert wait_for_status(orphan, "failed").error == "Its worker vanished."


@pytest.mark.slow
def test_recovery_needs_neither_the_dead_workers_row_nor_its_name(processes, ledger):
    doomed = processes.worker()
    orphan = wait_for_status(jobs.mark.using(retry_delay=0).enqueue(gate="go"), "running")
    doomed.signal_all(signal.SIGKILL)
    ledger.open("go")
    namesake = Worker.objects.get()
    table(Worker, "default").delete()
    namesake.pk, namesake.lease_until = None, timezone.now() + timedelta(hours=1)
    table(Worker, "default").bulk_create([namesake])
    processes.burst()
    assert wait_for_status(orphan, "succeeded").attempts == 2


@pytest.mark.slow
def test_a_job_that_holds_the_gil_for_six_leases_runs_once(processes, configure, ledger):
    configure(WORKER={"CLAIM_LEASE": "2s", "HEARTBEAT_INTERVAL": "200ms"})
    processes.worker()
    processes.worker()
    assert wait_for_status(jobs.hold_the_gil.enqueue(12), "succeeded").attempts == 1
    assert ledger.labels() == ["gil"]


@pytest.mark.slow
@pytest.mark.parametrize("thawed_first", ["runner", "supervisor"])
def test_a_thawed_worker_changes_nothing(processes, short_lease, ledger, thawed_first):
    frozen = processes.worker()
    talker = wait_for_status(jobs.mark.using(retry_delay=0).enqueue("one", gate="go"), "running")
    runner = psutil.Process(wait_for(lambda: ledger.entries("start"))[0]["pid"])
    with transaction.atomic():
        # It takes SQLite's write lock, so that the worker is not frozen with it.
        Note.objects.create()
        frozen.signal_all(signal.SIGSTOP)
        wait_for(lambda: runner.status() == psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
    ledger.open("go")
    other = processes.worker()
    wait_for_status(talker, "succeeded")
    other.stop()
    before = Job.objects.values().get(), list(talker.failures.values())
    if thawed_first == "runner":
        runner.resume()
        wait_for(lambda: len(ledger.labels("end")) == 2)
    else:
        frozen.send_signal(signal.SIGCONT)
        # It kills the job, since its lease has ended.
        wait_for(lambda: not is_alive(runner.pid))
    frozen.signal_all(signal.SIGCONT)
    wait_for_status(jobs.mark.enqueue("later"), "succeeded")
    assert frozen.stop() == 0
    assert (Job.objects.values().get(pk=talker.pk), list(talker.failures.values())) == before


@pytest.mark.slow
def test_a_job_that_kills_whole_hosts_is_bounded(processes, ledger):
    killer = jobs.kill_the_host.using(max_retries=1, retry_delay=0).enqueue()
    for _ in range(5):
        table(Worker, "default").delete()
        processes.start("jobmaster_worker", "--burst").finish()
    assert wait_for_status(killer, "failed").attempts == 2
    # Only the first start went unrecorded.
    assert len(ledger.labels()) == 3


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_job_that_holds_sqlites_write_lock_for_longer_than_the_lease_runs_once(processes, short_lease):
    processes.worker()
    processes.worker()
    assert wait_for_status(jobs.write_slowly.enqueue(5), "succeeded").attempts == 1
