"""Unique keys, concurrency limits and rate limits, with real concurrent workers where it matters."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
import time_machine
from django.db import connection, transaction
from django.utils import timezone

from jobmaster import JobDefinition, Priority, job
from jobmaster.exceptions import InvalidOption, InvalidPayload
from jobmaster.models import Job, Schedule, Waitlist, Worker
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import recover
from jobmaster.testing import drain
from tests.lab import jobs
from tests.lab.models import Note
from tests.store.jobs.steps import on_its_own_connection
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = pytest.mark.django_db(transaction=True)
unique = jobs.mark.using(unique_key="label:{label}")


def test_a_waiting_job_absorbs_duplicates_unchanged():
    first = unique.using(run_after="1h").enqueue("a")
    assert Job.objects.get(pk=unique.using(priority="high").enqueue(label="a").pk).run_after == first.run_after
    ids = unique.enqueue_many([("b",), ("a",), ("b",), ("c",)])
    assert (ids[1], ids[0], Job.objects.count()) == (first.pk, ids[2], 3)
    assert jobs.echo.using(unique_key="label:a").enqueue() != first
    first.cancel()
    second = unique.enqueue("a")
    first.retry()
    assert (second != first, unique.enqueue("a")) == (True, second)


def test_keys_are_checked():
    with pytest.raises(InvalidPayload, match="1 to 255 characters long, not 306"):
        unique.enqueue("x" * 300)
    with pytest.raises(InvalidOption, match="there is no concurrency_limit"):
        jobs.echo.using(concurrency_key="k").enqueue()
    assert jobs.echo.using(unique_key="{value[id]}{{}}").enqueue({"id": "a\nb"}).unique_key == "a\\nb{}"


def test_a_key_whose_first_holder_rolls_back_gives_one_job():
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            unique.enqueue("k")
            rival = pool.submit(on_its_own_connection(unique.enqueue), "k")
            if connection.vendor == "postgresql":
                waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
                wait_for(lambda: connection.cursor().execute(waiting).fetchone()[0])
            transaction.set_rollback(True)
        assert [rival.result()] == list(Job.objects.all())


def test_fifty_racing_commits_give_one_job_and_break_no_transaction():
    together = threading.Barrier(50)

    @on_its_own_connection
    def save(number):
        together.wait()
        with transaction.atomic():
            made = unique.enqueue("k")
            Note.objects.create(text=number)
        return made.pk

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(save, range(50))) == {Job.objects.get().pk}
    assert Note.objects.count() == 50


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["retried", "recovered"])
def test_a_key_that_runs_again_beside_its_successor(processes, ledger, fate):
    worker = processes.worker()
    first = wait_for_status(unique.using(retry_delay=0).enqueue("k", gate="go"), "running")
    (start,) = wait_for(lambda: ledger.entries("start"))
    second = unique.using(run_after="1h").enqueue("k")
    if fate == "retried":
        psutil.Process(start["pid"]).kill()
        wait_for(lambda: len(ledger.labels()) == 2)
    else:
        worker.signal_all(signal.SIGKILL)
        first.release()
        processes.worker()
    ledger.open("go")
    assert wait_for_status(first, "succeeded").attempts == 2
    second.run_now()
    wait_for_status(second, "succeeded")


@pytest.mark.slow
@pytest.mark.postgresql
def test_an_absorbing_job_cannot_start_before_the_caller_commits(processes):
    reindex = jobs.read_notes.using(unique_key="all")
    waiting = reindex.enqueue()
    with transaction.atomic():
        Note.objects.create(text="late")
        assert reindex.enqueue() == waiting
        processes.burst()
        wait_for_status(waiting, "queued")
    processes.burst()
    assert wait_for_status(waiting, "succeeded").result == ["late"]


@pytest.mark.slow
def test_every_save_is_seen_by_some_later_run(processes, ledger):
    processes.worker()
    processes.worker()
    dice = random.Random(3)
    for round_number in range(60):
        # The second save lands while the first one's job waits, is being claimed, or runs.
        for save in ("first", "second"):
            with transaction.atomic():
                jobs.read_notes.using(unique_key="all", run_after=dice.choice([0, 0.005])).enqueue()
                time.sleep(dice.uniform(0, 0.008))
                Note.objects.create(text=f"{save} {round_number}")
            time.sleep(dice.uniform(0, 0.008))
        wait_until_finished(Job.objects)
        assert any(f"second {round_number}" in run["notes"] for run in ledger.entries("read"))


@pytest.mark.slow
def test_limit_one_with_eight_workers_and_mixed_priorities(processes, ledger):
    for worker in [processes.start("jobmaster_worker", "--processes", 2) for _ in range(8)]:
        processes.once_live(worker)
    for number in range(60):
        limited = jobs.mark.using(concurrency_limit=1, priority=Priority.values[number % 5])
        limited.enqueue(number, seconds=0.01)
    wait_until_finished(Job.objects)
    assert (ledger.most_at_once(), sorted(ledger.labels())) == (1, list(range(60)))
    wait_for(lambda: not Waitlist.objects.exists())


@pytest.mark.slow
def test_jobs_of_different_names_share_a_key_and_fill_it(processes, ledger):
    processes.worker()
    processes.worker()
    shared = {"concurrency_limit": 3, "concurrency_key": "shared"}
    jobs.mark.using(**shared).enqueue_many([{"gate": "go"}] * 5)
    wait_for(lambda: len(ledger.labels()) == 3)
    other = wait_for_status(jobs.mark_async.using(**shared).enqueue(), "blocked")
    assert (other.blocked_on, other.blocked_key) == ("concurrency", "shared")
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert ledger.most_at_once() == 3


@pytest.mark.slow
def test_a_full_keys_backlog_is_out_of_the_way(processes, ledger):
    limited = jobs.mark.using(concurrency_limit=1, concurrency_key="{label}")
    limited.enqueue_many([("busy", "never")] * 10_001)
    last = limited.enqueue("other")
    processes.worker()
    wait_for_status(last, "succeeded")
    wait_for(lambda: Job.objects.filter(status="blocked").count() == 10_000)
    assert sorted(ledger.labels()) == ["busy", "other"]
    # They were moved in bulk, not claimed and turned away one by one.
    assert Job.objects.filter(status="blocked", worker_id__isnull=False).count() < 100


@pytest.mark.slow
def test_a_line_moves_by_priority_and_then_in_order(processes, ledger):
    processes.worker()
    limited = jobs.mark.using(concurrency_limit=1)
    wait_for_status(limited.enqueue("holder", gate="go"), "running")
    for label, priority in [("low", "low"), ("first", "medium"), ("second", "medium"), ("high", "high")]:
        wait_for_status(limited.using(priority=priority).enqueue(label), "blocked")
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert ledger.labels() == ["holder", "high", "first", "second", "low"]


@pytest.mark.slow
def test_a_vanished_workers_slot_is_held_until_its_time_or_a_release(processes, ledger):
    doomed = processes.worker()
    limited = jobs.mark.using(concurrency_limit=1, timeout="1h", retry_delay="1h")
    holder = wait_for_status(limited.enqueue("holder", gate="never"), "running")
    assert holder.slot_held_until - holder.started_at > timedelta(hours=1, seconds=14)
    doomed.signal_all(signal.SIGKILL)
    table(Worker, "default").delete()
    follower = limited.enqueue("follower")
    processes.burst()
    wait_for_status(follower, "blocked")
    with transaction.atomic():
        table(Job, "default").filter(pk=holder.pk).update(slot_held_until=timezone.now())
        assert recover.recover(clusters.get()) == 1
        transaction.set_rollback(True)
    holder.release()
    assert (holder.status, holder.failures.get().error) == ("held", "An operator released it.")
    processes.burst()
    wait_for_status(follower, "succeeded")


@pytest.mark.slow
def test_a_job_that_nobody_can_run_holds_up_no_other(processes, ledger):
    processes.worker("--lane", "default")
    shared = {"concurrency_limit": 1, "concurrency_key": "k"}
    wait_for_status(jobs.mark.using(**shared).enqueue(gate="go"), "running")
    unknown = job(name="lab.unknown")(lambda: None)
    unfit = JobDefinition(lambda colour: None, name=jobs.echo.name)
    stuck = [
        jobs.mark.using(**shared, lane="unserved").enqueue(),
        unknown.using(**shared).enqueue(),
        unfit.using(**shared).enqueue(colour="red"),
    ]
    behind = [wait_for_status(jobs.mark.using(**shared).enqueue(), "blocked") for _ in range(3)]
    ledger.open("go")
    wait_for_status(behind[-1], "succeeded")
    assert not Job.objects.filter(pk__in=[one.pk for one in stuck], attempts__gt=0).exists()


def test_cancelling_the_next_in_line_does_not_stall_it():
    schedule = Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@yearly")
    first, second = schedule.trigger(), schedule.trigger()
    first.cancel()
    assert drain() == [second]


@pytest.mark.slow
def test_a_line_is_found_though_its_process_died_just_after_the_commit(processes):
    schedule = Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@yearly")
    first = schedule.trigger()
    with transaction.atomic():
        second = schedule.trigger()
        connection.run_on_commit.clear()
    first.cancel()
    processes.burst()
    wait_for_status(second, "succeeded")


@pytest.mark.slow
@pytest.mark.postgresql
def test_a_trigger_in_a_long_transaction_keeps_no_job_from_settling(processes, ledger):
    processes.worker()
    schedule = Schedule.objects.create(name="s", job_name=jobs.mark.name, kwargs={"gate": "go"}, cron="@yearly")
    holder = wait_for_status(schedule.trigger(), "running")
    with transaction.atomic():
        second = schedule.trigger()
        ledger.open("go")
        wait_for_status(holder, "succeeded")
    wait_for_status(second, "succeeded")


@pytest.mark.slow
def test_a_rate_holds_across_workers(processes, ledger):
    processes.worker()
    processes.worker()
    rated = jobs.mark.using(rate_limit="4/s", rate_key="{label}")
    began = time.monotonic()
    rated.enqueue_many([("a",), ("b",)] * 12)
    wait_until_finished(Job.objects)
    for key in "ab":
        starts = sorted(start["at"] - began for start in ledger.entries("start") if start["label"] == key)
        assert len(starts) == 12
        assert all(seconds >= number // 4 for number, seconds in enumerate(starts))


@pytest.mark.django_db
@time_machine.travel(timezone.now(), tick=False)
def test_a_rate_counts_retries_and_combines_with_a_concurrency_limit():
    jobs.fail.using(rate_limit="2 / Minute", concurrency_limit=1, max_retries=9).enqueue(times=4)
    assert [len(drain(advance, raise_errors=False)) for advance in (0, "59s", "2s", "1m")] == [2, 0, 2, 1]
    assert Job.objects.get().status == "succeeded"
