"""One job leaves nothing behind for the next."""

import copy
import os
import signal

import psutil
import pytest
from django.db import connection

from jobmaster.models import Job, Log, Tally
from tests.lab import jobs
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

LITTER = ["locale", "open transaction", "broken transaction", "manual transaction", "closed connection"]


def test_the_next_job_starts_clean(processes):
    pairs = {how: (jobs.litter.enqueue(how), jobs.inspect_surroundings.enqueue()) for how in LITTER}
    processes.burst("--processes", 1)
    seen = {how: wait_for_status(after, "succeeded").result for how, (_, after) in pairs.items()}
    assert {(s["zone"], s["language"], s["autocommit"], s["notes"]) for s in seen.values()} == {
        ("UTC", "en-us", True, 0)
    }
    assert len({s["pid"] for s in seen.values()}) == 1
    assert "left a transaction open" in wait_for_status(pairs["open transaction"][0], "failed").error


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_connection_is_kept_between_jobs_until_the_server_ends_it(processes):
    processes.worker("--processes", 1)

    def backend():
        return wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded", "failed").result["backend"]

    first = backend()
    assert backend() == first
    connection.cursor().execute("SELECT pg_terminate_backend(%s, 10000)", [first])
    assert backend() != first


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_connection_is_not_trusted_after_a_long_run_of_jobs_that_did_not_use_it(processes, configure):
    configure(IMPORTS=["tests.lab.distrustful"])
    processes.worker("--processes", 1)
    before = wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result
    *_, last = jobs.mark.enqueue_many([{"seconds": 0.1}] * 12)
    after = wait_for_status(jobs.inspect_surroundings.using(depends_on=[last]).enqueue(), "succeeded").result
    assert after["pid"] == before["pid"] and after["backend"] != before["backend"]


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_connection_that_only_raw_cursors_use_is_not_taken_for_idle(processes, configure):
    configure(IMPORTS=["tests.lab.distrustful"])
    jobs.ask_the_driver_for_its_backend.enqueue_many([(0.3,)] * 6)
    processes.worker("--processes", 1)
    wait_until_finished(Job.objects)
    backends = set(Job.objects.values_list("result", flat=True))
    assert len(backends) == 1 and None not in backends


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_no_backend_is_shared_when_a_pool_was_used_before_start_up(processes, configure, settings, ledger):
    configure(IMPORTS=["tests.lab.queries_on_import"])
    databases = copy.deepcopy(settings.DATABASES)
    databases["default"]["OPTIONS"] = {"pool": True}
    worker = processes.worker(DATABASES=databases)
    jobs.mark.enqueue_many([{"gate": "go"}] * 4)
    wait_for(lambda: len(ledger.labels()) == 4)
    jobs.inspect_surroundings.enqueue_many([()] * 100)
    ledger.open("go")
    wait_until_finished(Job.objects)
    seen = list(Job.objects.filter(name=jobs.inspect_surroundings.name).values_list("result", flat=True))
    assert len({(one["pid"], one["backend"]) for one in seen}) == len({one["backend"] for one in seen}) > 1
    family = [psutil.Process(worker.pid), *worker.descendants()]
    ports = [link.laddr.port for process in family for link in process.net_connections("tcp")]
    assert len(ports) == len(set(ports))


def test_leaky_runners_are_replaced_between_jobs(processes, configure):
    configure(WORKER={"MAX_MEMORY_MB": 150})
    jobs.leak.enqueue_many([(20,)] * 20)
    processes.burst("--processes", 1, DEBUG=True)
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}
    assert 1 < max(leaks for _, leaks in Job.objects.values_list("result", flat=True)) <= 150 / 20


def test_a_runner_is_replaced_after_its_quota_of_jobs(processes, configure):
    configure(WORKER={"MAX_JOBS_PER_PROCESS": 3})
    jobs.leak.enqueue_many([(0,)] * 30)
    processes.burst("--processes", 1)
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}
    assert len({pid for pid, _ in Job.objects.values_list("result", flat=True)}) == 10


def test_a_stray_signal_to_an_idle_runner_costs_no_job_anything(processes):
    processes.worker("--processes", 1)
    os.kill(wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result["pid"], signal.SIGUSR1)
    jobs.inspect_surroundings.enqueue_many([()] * 3)
    wait_until_finished(Job.objects)
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}


@pytest.mark.slow
def test_a_default_socket_timeout_and_a_hanging_log_handler_change_no_outcome(processes, configure):
    configure(IMPORTS=["tests.lab.awkward_project"])
    slow, refused = jobs.mark.enqueue(seconds=0.2), jobs.refuse.using(timeout="1s").enqueue()
    processes.burst()
    wait_for_status(slow, "succeeded")
    assert (wait_for_status(refused, "failed").error, refused.attempts) == ("refused", 1)


@pytest.mark.slow
def test_a_flood_of_log_lines_is_stored_a_little_at_a_time(processes):
    jobs.talk.enqueue_many([(500,)] * 40)
    processes.burst("--no-coordinator")
    assert Log.objects.count() == 20_000
    # Each transaction leaves one tally.
    assert max(Tally.objects.values_list("count", flat=True)) <= 3
