"""The database goes away, goes silent, loses a reply or keeps a row locked, under a real worker."""

import time
from datetime import timedelta

import pytest
from django.db import connection, connections

from jobmaster.models import Failure, Job, Schedule, Worker
from tests.faults.injections import CLAIM_STATEMENT, took_jobs
from tests.lab import jobs
from tests.support.pgbouncer import PgBouncer, find_pgbouncer
from tests.support.processes import is_alive
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = [pytest.mark.postgresql, pytest.mark.direct]
LEASE = 3


@pytest.fixture
def short_lease(configure):
    configure(WORKER={"CLAIM_LEASE": LEASE, "HEARTBEAT_INTERVAL": "300ms"})


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres.port) as proxy:
        yield proxy


@pytest.fixture(params=["down", "read-only"])
def set_outage(request, postgres, processes):
    def set_down(is_down):
        connections.close_all()
        postgres.crash() if is_down else postgres.start()

    def set_read_only(is_read_only):
        """As after a failover to a standby: connections are lost, and the new ones cannot write."""
        connections.close_all()
        name = connection.settings_dict["NAME"]
        with postgres.connect() as admin:
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {is_read_only}")
            if is_read_only:
                admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    switch = set_down if request.param == "down" else set_read_only
    yield switch
    switch(False)


class CountingProxy(Proxy):
    """Counts the connections that are tried, whether or not the server takes them."""

    tries = 0

    @property
    def target_port(self):
        self.tries += 1
        return self._port

    @target_port.setter
    def target_port(self, port):
        self._port = port


@pytest.mark.slow
def test_outcomes_are_kept_through_an_outage_longer_than_the_lease(
    processes, short_lease, ledger, postgres, set_outage
):
    with CountingProxy(postgres.port) as proxy:
        worker = processes.worker(port=proxy.port)
        processes.coordinator()
        kept = [jobs.mark.using(max_retries=retries).enqueue(retries, gate="go") for retries in (0, 3)]
        for job in kept:
            wait_for_status(job, "running")
        wait_for(lambda: len(ledger.labels()) == 2)
        lines_before = len(worker.output.splitlines())
        set_outage(True)
        ledger.open("go")
        time.sleep(LEASE)
        tries_before = proxy.tries
        time.sleep(2)
        # Without back-off, each of its five threads would try at every poll: a hundred times.
        assert proxy.tries - tries_before < 50
        assert "will keep trying" in worker.output
        assert len(worker.output.splitlines()) - lines_before <= 3
        set_outage(False)
        for job in kept:
            assert (wait_for_status(job, *Job.FINISHED).status, job.attempts) == ("succeeded", 1)
        assert sorted(ledger.labels()) == [0, 3]
        wait_for_status(jobs.echo.enqueue(), "succeeded")
        assert worker.stop() == 0


@pytest.mark.slow
def test_timeouts_hold_while_the_network_is_silent_and_the_silence_is_noticed(processes, configure, ledger, proxy):
    # The job's timeout comes well before the end of the lease, which would stop it too.
    configure(WORKER={"CLAIM_LEASE": "12s", "HEARTBEAT_INTERVAL": "300ms"})
    worker = processes.worker(port=proxy.port)
    stuck = jobs.hang.using(timeout="1s", max_retries=0).enqueue("deaf")
    (start,) = wait_for(lambda: ledger.entries("start"))
    proxy.go_silent()
    wait_for(lambda: not is_alive(start["pid"]) and not is_alive(start["child"]))
    wait_for(lambda: "will keep trying" in worker.output)
    proxy.restore()
    assert wait_for_status(stuck, "failed").error == "Timed out after 1s."
    wait_for_status(jobs.echo.enqueue(), "succeeded")


@pytest.mark.slow
def test_a_worker_that_is_cut_off_stops_its_job_before_another_takes_it(processes, short_lease, ledger, proxy):
    processes.worker(port=proxy.port)
    job = wait_for_status(jobs.mark.using(retry_delay=0).enqueue(gate="go"), "running")
    wait_for(ledger.labels)
    proxy.go_silent()
    processes.worker()
    wait_for(lambda: len(ledger.labels()) == 2)
    ledger.open("go")
    assert wait_for_status(job, "succeeded").attempts == 2
    assert [entry["event"] for entry in ledger.entries()] == ["start", "end", "start", "end"]


@pytest.mark.parametrize("max_retries", [0, 3])
def test_jobs_run_though_the_reply_to_their_claim_is_lost(processes, ledger, proxy, max_retries):
    processes.worker(port=proxy.port)
    lost = proxy.drop_reply_to(CLAIM_STATEMENT, when=took_jobs)
    jobs.mark.using(max_retries=max_retries).enqueue_many((number,) for number in range(10))
    wait_until_finished(Job.objects)
    assert lost.is_set()
    assert sorted(ledger.labels()) == list(range(10))
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}


@pytest.mark.slow
def test_jobs_run_once_whichever_commits_lose_their_replies(processes, ledger, proxy):
    """Those of starts, of outcomes and of admissions to a limit."""
    processes.worker("--no-coordinator", port=proxy.port)
    once = jobs.mark.using(max_retries=0, concurrency_limit=2)
    for number in range(12):
        # The first commit is the start's. After the start, it is the outcome's.
        lost = None if number % 2 else proxy.drop_reply_to(b"COMMIT")
        job = once.enqueue(number, gate=number + 1)
        wait_for(lambda number=number: number in ledger.labels())
        lost = lost or proxy.drop_reply_to(b"COMMIT")
        ledger.open(number + 1)
        assert (wait_for_status(job, *Job.FINISHED).status, job.attempts) == ("succeeded", 1)
        wait_for(lost.is_set)
    assert ledger.labels() == list(range(12))
    assert not Failure.objects.exists()


@pytest.mark.slow
def test_a_locked_row_holds_up_neither_other_jobs_nor_the_lease(processes, short_lease, ledger, postgres):
    worker = processes.worker()
    processes.coordinator()
    locked, beside = (wait_for_status(jobs.mark.enqueue(label, gate="go"), "running") for label in ("locked", "beside"))
    with postgres.connect(connection.settings_dict["NAME"]) as holder, holder.transaction():
        holder.execute("SELECT FROM jobmaster_job WHERE id = %s FOR UPDATE", [locked.pk])
        ledger.open("go")
        wait_for_status(beside, "succeeded")
        row = Worker.objects.filter(pk=locked.worker_id)
        wait_for(row.filter(heartbeat_at__gt=row.get().lease_until + timedelta(seconds=1)).exists)
        wait_for_status(jobs.echo.enqueue(), "succeeded")
        assert Job.objects.get(pk=locked.pk).status == "running"
    assert (wait_for_status(locked, "succeeded").attempts, locked.failures.count()) == (1, 0)
    assert sorted(ledger.labels()) == ["beside", "locked"]
    assert "will keep trying" not in worker.output


@pytest.mark.slow
@pytest.mark.skipif(not find_pgbouncer(), reason="pgbouncer is not installed")
def test_behind_pgbouncer_all_works_by_polling(processes, short_lease, ledger, postgres):
    with PgBouncer(postgres) as bouncer:
        workers = [processes.worker(port=bouncer.port) for _ in range(2)]
        Schedule.objects.create(name="tick", job_name=jobs.nothing.name, every="1s")
        limited = jobs.mark.using(concurrency_limit=1).enqueue_many([{"seconds": 0.01}] * 10)
        last = jobs.summarise.using(depends_on=[*limited, jobs.fail.enqueue(times=1)]).enqueue()
        assert wait_for_status(last, "succeeded").result == {"succeeded": 11}
        assert ledger.most_at_once() == 1
        cancelled = wait_for_status(jobs.mark.enqueue(gate="never"), "running")
        cancelled.cancel()
        wait_for_status(cancelled, "cancelled")
        wait_for(Job.objects.filter(schedule__isnull=False, status="succeeded").exists)
        assert [worker.stop() for worker in workers] == [0, 0]
        assert not [worker for worker in workers if "will keep trying" in worker.output]
