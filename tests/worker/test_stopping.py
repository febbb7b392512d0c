"""Timeouts, cancellation, crashes and shutdown."""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from jobmaster.models import Job, Worker
from tests.lab import jobs
from tests.support.processes import is_alive
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished


@pytest.mark.slow
@pytest.mark.parametrize("sleeper", [jobs.mark, jobs.mark_async])
def test_a_timeout_raises_inside_the_job_so_finally_runs(processes, ledger, sleeper):
    slow = sleeper.using(timeout="1s", max_retries=0).enqueue("slow", seconds=600)
    output = processes.burst().output
    assert wait_for_status(slow, "failed").error == "Timed out after 1s."
    assert slow.failures.get().kind == "timeout"
    assert ledger.labels("end") == ["slow"]
    assert f"ERROR   {sleeper.name} {slow.pk} failed for good" in output


@pytest.mark.slow
@pytest.mark.parametrize("how", ["swallowing", "deaf", "in C"])
def test_a_job_that_will_not_stop_is_killed_with_its_children(processes, ledger, how):
    stubborn = jobs.hang.using(timeout="1s", max_retries=1).enqueue(how)
    behind = jobs.echo.enqueue()
    processes.worker("--processes", 1)
    assert wait_for_status(stubborn, "failed").attempts == 2
    assert [failure.kind for failure in stubborn.failures.all()] == ["timeout"] * 2
    wait_for_status(behind, "succeeded")
    starts = ledger.entries("start")
    assert len(starts) == 2
    wait_for(lambda: not any(is_alive(start[who]) for start in starts for who in ("pid", "child")))


def test_a_job_that_kills_its_process_harms_no_other(processes, ledger):
    jobs.mark.enqueue_many((n,) for n in range(50))
    killer = jobs.die.using(max_retries=2).enqueue()
    jobs.mark.enqueue_many((n,) for n in range(50, 100))
    processes.burst()
    assert (wait_for_status(killer, "failed").attempts, killer.error) == (3, "Its process was killed by SIGKILL.")
    assert sorted(ledger.labels()) == list(range(100))
    assert Job.objects.filter(status="succeeded", attempts=1).count() == 100


@pytest.mark.slow
def test_runners_killed_while_writing_large_results(processes, configure):
    configure(CLUSTERS={"default": {"MAX_MESSAGE_BYTES": -1}})
    worker, dice, kills = processes.worker(), random.Random(1), 0
    while kills < 25:
        if Job.objects.filter(finished_at__isnull=True).count() < 20:
            jobs.big_result.using(max_retries=100, retry_delay=0).enqueue_many([(1_000_000,)] * 20)
        if runners := worker.runners():
            with suppress(psutil.NoSuchProcess):
                dice.choice(runners).kill()
                kills += 1
        time.sleep(dice.uniform(0, 0.03))
    wait_until_finished(Job.objects)
    assert set(Job.objects.values_list("status", flat=True)) == {"succeeded"}
    assert {len(result) for result in Job.objects.values_list("result", flat=True).iterator(10)} == {1_000_000}


@pytest.mark.slow
def test_a_frozen_idle_runner_is_replaced(processes):
    worker = processes.worker("--processes", 1)
    frozen = wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded").result["pid"]
    os.kill(frozen, signal.SIGSTOP)
    waiting = wait_for_status(jobs.inspect_surroundings.enqueue(), "succeeded")
    assert (waiting.attempts, waiting.result["pid"] == frozen) == (1, False)
    assert worker.poll() is None


def test_cancel_stops_a_running_job_as_a_timeout_does(processes, ledger):
    processes.worker()
    running = wait_for_status(jobs.mark.enqueue("long", gate="never"), "running")
    wait_for(ledger.labels)
    running.cancel()
    assert wait_for_status(running, "cancelled").attempts == 1
    assert running.failures.get().kind == "cancelled"
    assert ledger.labels("end") == ["long"]


def test_a_deleted_job_is_stopped(processes, ledger):
    processes.worker()
    running = wait_for_status(jobs.mark.enqueue("long", gate="never"), "running")
    wait_for(ledger.labels)
    running.delete()
    wait_for(lambda: ledger.labels("end"))


@pytest.mark.slow
def test_sigterm_to_every_process_at_once(processes, configure, ledger):
    configure(WORKER={"SHUTDOWN_TIMEOUT": "3s"})
    worker = processes.worker()
    short, long = jobs.mark.enqueue("short", gate="go"), jobs.mark.enqueue("long", gate="never")
    once = jobs.mark.using(max_retries=0).enqueue("once", gate="never")
    wait_for(lambda: len(ledger.labels()) == 3)
    family = worker.descendants()
    worker.signal_all(signal.SIGTERM)
    wait_for(lambda: "Stopping" in worker.output)
    late = jobs.echo.enqueue()
    ledger.open("go")
    assert worker.finish() == 0
    assert wait_for_status(short, "succeeded").attempts == 1
    assert (wait_for_status(long, "queued").retries_used, long.failures.get().kind) == (0, "interrupted")
    assert wait_for_status(once, "failed").error == "Its worker was shut down."
    wait_for_status(late, "queued")
    assert not any(is_alive(process.pid) for process in family)


def test_a_second_signal_skips_the_wait(processes, configure):
    configure(WORKER={"SHUTDOWN_TIMEOUT": "1h"})
    worker = processes.worker()
    long = wait_for_status(jobs.mark.enqueue(gate="never"), "running")
    worker.send_signal(signal.SIGINT)
    wait_for(lambda: "Stopping" in worker.output)
    assert worker.stop() == 0
    wait_for_status(long, "queued")


def test_a_stop_request_ends_the_worker(processes):
    worker = processes.worker()
    Worker.objects.get().stop()
    assert worker.finish() == 0


@pytest.mark.slow
@pytest.mark.direct
def test_sigterm_at_a_hundred_random_moments_always_ends_the_worker(processes, configure, ledger):
    configure(WORKER={"SHUTDOWN_TIMEOUT": "1h"})
    jobs.mark.enqueue_many((n, None, 0.002) for n in range(5000))
    began = time.monotonic()
    processes.worker().stop()
    start_up, dice = time.monotonic() - began, random.Random(2)
    for _ in range(50):
        pair = [processes.start("jobmaster_worker") for _ in range(2)]
        for worker in pair:
            time.sleep(dice.uniform(0, start_up))
            worker.terminate()
        # Before Django has loaded the command there is no handler, and nothing to hand back.
        assert {worker.finish() for worker in pair} <= {0, -signal.SIGTERM}
    assert not Job.objects.filter(status__in=Job.ACTIVE).exists()
    assert len(set(ledger.labels())) == len(ledger.labels()) == Job.objects.filter(status="succeeded").count()


def test_runners_and_their_children_die_with_their_supervisor(processes, ledger):
    worker = processes.worker()
    jobs.hang.enqueue("deaf")
    wait_for(ledger.labels)
    family = worker.descendants()
    worker.kill()
    wait_for(lambda: not any(is_alive(process.pid) for process in family))


@pytest.mark.slow
def test_a_timeout_holds_while_the_supervisor_is_frozen(processes, ledger):
    worker = processes.worker()
    stubborn = jobs.hang.using(timeout="2s", max_retries=0).enqueue("deaf")
    (start,) = wait_for(lambda: ledger.entries("start"))
    worker.send_signal(signal.SIGSTOP)
    wait_for(lambda: not is_alive(start["pid"]) and not is_alive(start["child"]))
    worker.send_signal(signal.SIGCONT)
    assert wait_for_status(stubborn, "failed").error == "Timed out after 2s."


@pytest.mark.slow
def test_a_worker_that_loses_its_fork_server_hands_back_and_exits(processes, ledger):
    worker = processes.worker()
    long = wait_for_status(jobs.mark.enqueue(gate="never"), "running")
    family = worker.descendants()
    psutil.Process(worker.pid).children()[0].kill()
    assert worker.finish() == 1
    wait_for_status(long, "queued")
    wait_for(lambda: not any(is_alive(process.pid) for process in family))


def test_a_job_has_its_own_grace_to_clean_up_in(processes, ledger):
    slow = jobs.clean_up_slowly.using(timeout="1s", stop_grace="1m", max_retries=0).enqueue(1.5)
    processes.burst()
    assert (wait_for_status(slow, "failed").error, ledger.labels("end")) == ("Timed out after 1s.", ["slow"])


@pytest.mark.skipif(not Path("/proc/self/timers").exists(), reason="The kernel does not list timers.")
def test_the_kernel_timer_counts_the_time_that_the_host_is_suspended(processes, ledger):
    processes.worker("--processes", 1)
    jobs.mark.enqueue(gate="never")
    (start,) = wait_for(lambda: ledger.entries("start"))
    assert f"ClockID: {time.CLOCK_BOOTTIME}\n" in Path(f"/proc/{start['pid']}/timers").read_text()
