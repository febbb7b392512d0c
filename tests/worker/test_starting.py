"""A process that starts before its database is ready."""

import os
import socket
from pathlib import Path

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from tests.lab import jobs
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for, wait_for_status

WAITING = "Waiting for the database"


@pytest.fixture
def closed_port():
    """Bound and not listening: every connection is refused."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def is_touched(path: Path):
    os.utime(path, (0, 0))
    return wait_for(lambda: path.stat().st_mtime > 0)


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_worker_and_a_coordinator_wait_for_a_database_that_is_down(processes, postgres, closed_port, tmp_path):
    job = jobs.echo.enqueue()
    with Proxy(closed_port) as proxy:
        worker = processes.start("jobmaster_worker", "--heartbeat-file", tmp_path / "alive", port=proxy.port)
        coordinator = processes.start("jobmaster_coordinator", port=proxy.port)
        wait_for(lambda: WAITING in worker.output and WAITING in coordinator.output)
        assert is_touched(tmp_path / "alive")
        proxy.target_port = postgres.port
        wait_for_status(job, "succeeded")
        processes.once_live(coordinator)
    assert "Traceback" not in worker.output + coordinator.output


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_worker_whose_database_is_silent_stays_alive_and_obeys_sigterm(processes, postgres, tmp_path):
    with Proxy(postgres.port) as proxy:
        proxy.go_silent()
        worker = processes.start("jobmaster_worker", "--heartbeat-file", tmp_path / "alive", port=proxy.port)
        wait_for((tmp_path / "alive").exists)
        assert is_touched(tmp_path / "alive")
        assert worker.stop() == 0


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_burst_waits_for_one_lease_and_then_fails(processes, configure, closed_port):
    configure(WORKER={"CLAIM_LEASE": "500ms", "HEARTBEAT_INTERVAL": "100ms"})
    burst = processes.start("jobmaster_worker", "--burst", port=closed_port)
    assert burst.finish() == 1
    assert WAITING in burst.output
    assert "CommandError: The database refused" in burst.output


def test_a_worker_does_not_start_on_tables_that_are_out_of_date(processes):
    recorder = MigrationRecorder(connection)
    newest = max(name for app, name in recorder.applied_migrations() if app == "jobmaster")
    recorder.record_unapplied("jobmaster", newest)
    try:
        worker = processes.start("jobmaster_worker")
        assert worker.finish() == 1
    finally:
        recorder.record_applied("jobmaster", newest)
    assert "tables are out of date. Run: manage.py migrate" in worker.output
