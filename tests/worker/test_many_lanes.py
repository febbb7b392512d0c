"""The cap on processes, and a host or a database that has less to give than the cap allows."""

import copy
import resource

import pytest
from django.conf import settings
from django.db import connection

from jobmaster.management.commands import jobmaster_worker
from jobmaster.models import Failure, Job, Worker
from tests.lab import jobs
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished


def all_ran_once():
    wait_until_finished(Job.objects)
    return set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)} and not Failure.objects.exists()


@pytest.mark.parametrize(
    ("flags", "worker", "clusters", "cap", "most"),
    [
        ("", {}, 1, 16, 36),
        ("", {}, 3, 16, 44),
        ("", {"PROCESSES": 50}, 1, 200, 404),
        ("--processes 32", {}, 1, 128, 260),
        ("--processes 32", {"MAX_PROCESSES": 8}, 1, 8, 20),
        ("--lane a --lane b", {}, 1, 16, 8),
        ("--lane a --lane b", {"MAX_PROCESSES": 4}, 1, 4, 5),
        ("--lane a:100 --lane cron", {"MAX_PROCESSES": 1}, 1, 1, 104),
        ("--lane *:2", {}, 1, 8, 16),
    ],
)
def test_the_cap_and_the_most_processes_follow_the_flags(configure, flags, worker, clusters, cap, most):
    configure(WORKER=worker)
    options = jobmaster_worker.Command().create_parser("", "").parse_args(flags.split())
    role = jobmaster_worker._role(vars(options))
    assert (role.max_processes, role.most_runners(clusters)) == (cap, most)


@pytest.mark.slow
def test_lanes_of_all_clusters_share_the_cap_and_health_names_those_left_waiting(
    processes, configure, ledger, problems
):
    configure(WORKER={"MAX_PROCESSES": 2}, CRON={"PROCESSES": 1}, CLUSTERS={"default": {}, "second": {}})
    lanes = {f"lane {number}": ["default", "second"][number % 2] for number in range(7)}
    for lane, cluster in lanes.items():
        jobs.mark.using(lane=lane, cluster=cluster).enqueue(lane, gate="go")
    worker = processes.worker()
    wait_for(lambda: len(ledger.labels()) == 4)
    wait_for(lambda: {problem["lane"] for problem in problems("lane_waiting")} == lanes.keys() - set(ledger.labels()))
    assert len(worker.runners()) == 4
    wait_for_status(jobs.echo.using(lane="cron").enqueue(), "succeeded")
    ledger.open("go")
    assert all_ran_once()
    assert ledger.most_at_once() == 4
    assert "At most 6 processes for jobs (MAX_PROCESSES is 2), and 16 connections" in worker.output
    assert set(Worker.objects.values_list("max_processes", flat=True)) == {2}
    wait_for(lambda: len(worker.runners()) == 2 and not problems("lane_waiting"))


@pytest.mark.slow
def test_hundreds_of_lanes_are_served_by_a_few_runners(processes, configure, ledger):
    configure(WORKER={"MAX_PROCESSES": 2})
    for number in range(200):
        jobs.mark.using(lane=f"lane {number}").enqueue(number)
    processes.burst()
    assert sorted(ledger.labels()) == list(range(200))
    assert ledger.most_at_once() <= 4


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_lanes_that_have_had_work_do_not_each_keep_a_connection(processes):
    for number in range(30):
        jobs.inspect_surroundings.using(lane=f"lane {number}").enqueue()
    processes.worker("--processes", 1)
    assert all_ran_once()
    used = [job.result["backend"] for job in Job.objects.all()]
    with connection.cursor() as cursor:
        (kept,) = cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE pid = ANY(%s)", [used]).fetchone()
    # The most runners that it may have: twice the cap of four, and four for cron.
    assert kept <= 12


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_worker_short_of_descriptors_slows_down_and_says_so(processes, ledger, problems):
    worker = processes.worker()
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (64, 64))
    for number in range(30):
        jobs.mark.using(lane=f"lane {number}", max_retries=0).enqueue(number, gate="go")
    wait_for(lambda: problems("out_of_descriptors"))
    ledger.open("go")
    assert all_ran_once()
    assert worker.stop() == 0


def test_a_worker_that_cannot_fork_goes_on_with_the_runners_that_it_has(
    processes, supervised, ledger, problems, tmp_path
):
    worker = processes.worker("--processes", 1, env={"LAB_MISHAP": "fork"})
    wait_for(worker.runners)
    (tmp_path / "no-more-processes").touch()
    for lane in "abc":
        jobs.mark.using(lane=lane, max_retries=0).enqueue(lane, gate="go")
    assert "Resource temporarily unavailable" in wait_for(lambda: problems("out_of_processes"))[0]["message"]
    ledger.open("go")
    assert all_ran_once()
    assert ledger.most_at_once() == 1


@pytest.fixture
def twelve_connections(transactional_db):
    """DATABASES for a role that may have no more."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE ROLE modest LOGIN CONNECTION LIMIT 12 IN ROLE pg_read_all_data, pg_write_all_data")
    databases = copy.deepcopy(settings.DATABASES)
    databases["default"]["USER"] = "modest"
    yield databases
    with connection.cursor() as cursor:
        cursor.execute("DROP ROLE modest")


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_worker_short_of_connections_slows_down_and_says_so(twelve_connections, processes, supervised, problems):
    for number in range(30):
        supervised.use_the_database.using(lane=f"lane {number}").enqueue(0.2)
    worker = processes.worker(DATABASES=twelve_connections)
    wait_for(lambda: problems("out_of_connections"))
    assert all_ran_once()
    assert worker.stop() == 0
