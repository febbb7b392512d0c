"""The supervisor's process among others: orphans, its output, its connections and its end."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from django.db import connection

from jobmaster.models import Job, Worker
from tests.lab import jobs
from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE, wait_for, wait_for_status

# PR_SET_CHILD_SUBREAPER makes it inherit orphans as PID 1 does, and needs no privilege.
AS_SUBREAPER = "import ctypes; assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("flags", [[], ["--reload"]], ids=["worker", "reloader"])
def test_a_worker_that_inherits_orphans_reaps_them(processes, ledger, flags):
    jobs.hang.using(timeout="1s", stop_grace="100ms", max_retries=0).enqueue("deaf")
    program = f"{AS_SUBREAPER}; import runpy; runpy.run_module('django', run_name='__main__', alter_sys=True)"
    command = [sys.executable, "-c", program, "jobmaster_worker", *flags]
    with subprocess.Popen(command, env=processes.environment(), cwd=ROOT) as worker:
        try:
            (start,) = wait_for(lambda: ledger.entries("start"))
            wait_for(lambda: not psutil.pid_exists(start["child"]), patience=15)
            assert worker.poll() is None
        finally:
            worker.terminate()


def test_a_line_that_cannot_be_logged_is_not_dropped_in_silence(processes, supervised):
    jobs.echo.enqueue()
    output = processes.burst(env={"LAB_MISHAP": "logging"}).output
    assert "RuntimeError: a broken filter" in output
    assert "Stopped." in output


@pytest.mark.slow
def test_a_full_output_pipe_holds_up_neither_jobs_nor_the_end(processes, problems):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while os.write(writer, b"x"):
            pass
    os.set_blocking(writer, True)
    command = [sys.executable, "-m", "django", "jobmaster_worker"]
    with open(reader), open(writer, "w") as pipe:
        worker = subprocess.Popen(command, env=processes.environment(), cwd=ROOT, stdout=pipe, stderr=pipe)
        try:
            wait_for_status(jobs.echo.enqueue(), "succeeded")
            wait_for(lambda: problems("logging_stuck"))
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
        finally:
            worker.kill()
            worker.wait()
    assert not Worker.objects.exists()


@pytest.mark.slow
def test_an_output_pipe_that_fills_later_does_not_hold_up_the_end(processes, tmp_path):
    os.mkfifo(path := tmp_path / "output")
    command = [sys.executable, "-m", "django", "jobmaster_worker"]
    # The test's own end never blocks, and the worker's does.
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as ours, path.open("w") as pipe:
        worker = subprocess.Popen(command, env=processes.environment(), cwd=ROOT, stdout=pipe, stderr=pipe)
        try:
            wait_for_status(jobs.echo.enqueue(), "succeeded")
            while ours.write(b"x"):
                pass
            wait_for_status(jobs.echo.enqueue(), "succeeded")
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
        finally:
            worker.kill()
            worker.wait()


@pytest.mark.slow
def test_at_shutdown_a_job_has_its_whole_grace(processes, configure, supervised, ledger):
    configure(WORKER={"SHUTDOWN_TIMEOUT": 0})
    job = supervised.clean_up_slowly.using(stop_grace="30s").enqueue(7)
    worker = processes.worker()
    wait_for(ledger.labels)
    assert worker.stop() == 0
    assert (ledger.labels("end"), wait_for_status(job, "queued").retries_used) == ([7], 0)


def test_another_signal_cuts_the_grace_short(processes, configure, supervised, ledger):
    configure(WORKER={"SHUTDOWN_TIMEOUT": 0})
    job = supervised.clean_up_slowly.using(stop_grace="10m").enqueue(600)
    worker = processes.worker()
    wait_for(ledger.labels)
    worker.send_signal(signal.SIGTERM)
    wait_for(lambda: "up to 600 s to clean up" in worker.output)
    assert worker.stop() == 0
    assert wait_for_status(job, "queued").retries_used == 0


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_connections_that_the_server_closes_for_being_idle_are_replaced_without_a_word(processes):
    worker = processes.worker(env={"PGOPTIONS": "-c idle_session_timeout=700", "PGAPPNAME": "idler"})
    wait_for_status(jobs.echo.enqueue(), "succeeded")
    seen = set()

    def has_connected_often():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pid FROM pg_stat_activity WHERE application_name = 'idler' AND query LIKE '%%worker%%'"
            )
            seen.update(cursor.fetchall())
        return len(seen) > 4

    wait_for(has_connected_often)
    wait_for_status(jobs.echo.enqueue(), "succeeded")
    assert [line for line in worker.output.splitlines() if " INFO " not in line] == []


@pytest.mark.postgresql
@pytest.mark.direct
@pytest.mark.skipif(not find_pgbouncer(), reason="pgbouncer is not installed")
def test_behind_a_pooler_it_says_once_that_it_polls(processes, postgres):
    jobs.echo.enqueue()
    with PgBouncer(postgres) as bouncer:
        assert processes.burst(port=bouncer.port).output.count("found by polling") == 1
    assert Job.objects.get().status == "succeeded"
