"""Running out of processes, descriptors or connections fails no job."""

import copy
import resource
import sys

import psutil
import pytest
from django.db import connection

from tests.lab import jobs
from tests.support.waiting import wait_for, wait_for_status

pytestmark = pytest.mark.direct


def test_a_job_waits_until_a_fork_works(processes, configure, ledger):
    configure(IMPORTS=["tests.lab.short_of_room"])
    once = jobs.echo.using(max_retries=0).enqueue()
    processes.worker("--processes", 1)
    wait_for(lambda: ledger.entries("refused"))
    ledger.open("room")
    assert wait_for_status(once, "succeeded", "failed").status == "succeeded"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can set the limits of another process.")
def test_the_fork_server_outlives_a_lack_of_descriptors(processes):
    worker = processes.worker("--processes", 1)
    (server,) = psutil.Process(worker.pid).children()
    pid = wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result["pid"]
    limits = server.rlimit(resource.RLIMIT_NOFILE)
    server.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    psutil.Process(pid).kill()
    once = jobs.echo.using(max_retries=0).enqueue()
    wait_for(lambda: "Too many open files" in worker.output)
    server.rlimit(resource.RLIMIT_NOFILE, limits)
    assert wait_for_status(once, "succeeded", "failed").status == "succeeded"


@pytest.mark.postgresql
def test_an_idle_runner_closes_its_connections(processes, configure, ledger):
    configure(IMPORTS=["tests.lab.short_of_room"])
    ledger.open("room")
    processes.worker("--processes", 1)
    first = wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result
    with connection.cursor() as cursor:
        wait_for(lambda: not cursor.execute("SELECT FROM pg_stat_activity WHERE pid = %s", [first["backend"]]).rowcount)
    assert wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result["pid"] == first["pid"]


@pytest.mark.postgresql
def test_a_job_waits_for_a_connection(processes, settings, postgres):
    databases = copy.deepcopy(settings.DATABASES)
    databases["crowded"] = databases["default"] | {"USER": "crowded"}
    with postgres.connect() as admin:
        admin.execute("CREATE ROLE crowded LOGIN CONNECTION LIMIT 0")
        try:
            worker = processes.worker("--processes", 1, DATABASES=databases)
            once = jobs.connect_to.using(max_retries=0).enqueue("crowded")
            wait_for(lambda: "no connection to spare" in worker.output)
            admin.execute("ALTER ROLE crowded CONNECTION LIMIT 1")
            assert wait_for_status(once, "succeeded", "failed").status == "succeeded"
        finally:
            admin.execute("DROP ROLE crowded")
