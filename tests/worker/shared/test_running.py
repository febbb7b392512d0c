"""Many jobs in a process, each with what is its own."""

from collections import Counter

import pytest
from django.conf import settings

from jobmaster.models import Job, Log, Schedule
from tests.lab import jobs
from tests.lab.models import Note
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished
from tests.worker.shared.scenes import history, pids, wait_for_starts


def test_each_job_keeps_its_own_context_logs_progress_and_secrets(processes, configure, lab, ledger):
    configure(WORKER={"COROUTINES": 20, "THREADS": 4})
    # The last of each kind wait for room, and so follow others in their process.
    kinds = [lab.marking_coroutine] * 24 + [lab.marking_thread] * 6
    made = [kind.enqueue(number, password=f"hunter{number}-secret") for number, kind in enumerate(kinds)]
    processes.worker("--processes", 2)
    wait_for(lambda: Job.objects.filter(status="running", progress__isnull=False).count() == 24)
    assert sorted(Counter(pids(ledger)).values()) == [4, 20]
    ledger.open("go")
    wait_until_finished(Job.objects)
    for number, job in enumerate(made):
        assert history(job) == ("succeeded", 0, [])
        job.refresh_from_db()
        own = [number, f"Etc/GMT+{number % 12}", ["de", "fr"][number % 2], number + 1, str(job.pk)]
        assert job.result == [[None, settings.TIME_ZONE, settings.LANGUAGE_CODE, 28], own]
        assert [line.message for line in job.logs.order_by("id")] == [
            f"before {number} with ********",
            f"after {number}",
        ]
        assert job.progress["done"] == number


def test_a_call_in_the_loops_executor_leaves_nothing_on_its_thread(processes, configure, lab, ledger):
    configure(WORKER={"THREADS": 1})
    lab.mark_in_executor.enqueue_many([(1,), (2,), (3,)])
    processes.burst()
    assert [job.result for job in Job.objects.all()] == [[None, settings.TIME_ZONE]] * 3


def test_a_burst_ends_each_job_in_its_own_way_and_in_one_process_a_kind(processes, lab, ledger):
    ways = {"raise": ["error"] * 2, "exit": ["error"] * 2, "snooze": ["snoozed"]}
    made = {kind.enqueue(how): ways[how] for kind in (lab.bad_coroutine, lab.bad_thread) for how in ways}
    made[lab.bad_coroutine.enqueue("stop the loop")] = []
    output = processes.burst().output
    assert {job: history(job)[2] for job in made} == made
    assert len(set(pids(ledger))) == 2
    assert output.count("failed for good") == 4


def test_a_coroutine_ends_only_when_its_tasks_and_sync_calls_have(processes, lab, ledger):
    first = lab.leave_things_behind.enqueue()
    lab.coroutine.using(depends_on=[first]).enqueue("next")
    processes.burst()
    assert ledger.labels("end") == ["left task", "left call", "next"]


def test_a_call_without_retries_runs_alone(processes, lab, ledger):
    for label in ("once", "once", "shared", "shared"):
        lab.coroutine.using(max_retries=int(label == "shared")).enqueue(label, gate="go")
    processes.worker()
    wait_for_starts(ledger, 4)
    assert (len(set(pids(ledger, "shared"))), len(set(pids(ledger)))) == (1, 3)


def test_a_lane_that_a_call_or_a_schedule_chooses_is_shared_too(processes, configure, lab, ledger):
    configure(CRON={"PROCESSES": 1})
    lab.coroutine.using(lane="elsewhere").enqueue_many([("call", "go")] * 30)
    Schedule.objects.create(
        name="s", job_name=lab.thread.name, args=["tick", "go"], cron="* * * * * *", overlap="allow"
    )
    processes.worker("--processes", 1)
    wait_for(lambda: len(pids(ledger, "call")) == 30 and len(pids(ledger, "tick")) > 1)
    assert len(set(pids(ledger))) == 2


@pytest.mark.parametrize("backlog", ["coroutine", "alone"])
def test_neither_kind_starves_the_other_in_one_process(processes, configure, lab, ledger, backlog):
    configure(WORKER={"COROUTINES": 2})
    shared, alone = lab.coroutine, lab.coroutine.using(max_retries=0)
    many, few = (shared, alone) if backlog == "coroutine" else (alone, shared)
    many.enqueue_many([{"label": "many", "seconds": 0.1}] * 3000)
    processes.worker("--processes", 1)
    wait_for_starts(ledger, 1)
    for job in [few.enqueue("few"), lab.thread.enqueue("few")]:
        wait_for_status(job, "succeeded")
    running = Counter()
    for entry in ledger.entries():
        running[entry["pid"]] += 1 if entry["event"] == "start" else -1
        assert len(+running) <= 1


def test_limits_and_unique_keys_hold_among_shared_jobs(processes, lab, ledger):
    limited = lab.coroutine.using(concurrency_limit=30, concurrency_key="key")
    limited.enqueue_many([("limited", "go")] * 70)
    unique = lab.thread.using(unique_key="unique", lane="later", depends_on=Job.objects.all()[:1])
    assert unique.enqueue("unique") == unique.enqueue("unique")
    worker = processes.worker()
    wait_for_starts(ledger, 30)
    assert len(set(pids(ledger))) == 1
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert worker.stop() == 0
    assert Counter(ledger.labels()) == {"limited": 70, "unique": 1}
    running = Counter()
    for entry in ledger.entries():
        running[entry["label"]] += 1 if entry["event"] == "start" else -1
        assert running["limited"] <= 30


@pytest.mark.slow
def test_a_rate_counts_from_the_very_start_of_each_shared_job(processes, lab, ledger):
    """The first two jobs block the loop, and so hold up the start of those that came with them."""
    rated = lab.bad_coroutine.using(rate_limit="4/s", rate_key="key")
    rated.enqueue_many([("block a while",)] * 2 + [("nothing",)] * 8)
    processes.worker("--processes", 2)
    wait_until_finished(Job.objects)
    starts = sorted(entry["at"] for entry in ledger.entries("start"))
    assert len(starts) == 10
    assert all(later - earlier > 0.9 for earlier, later in zip(starts, starts[4:], strict=False))


@pytest.mark.parametrize(("setting", "most"), [({"MAX_JOBS_PER_PROCESS": 5}, 5), ({"MAX_MEMORY_MB": 1}, 6)])
def test_a_shared_process_is_replaced_once_it_has_drained(processes, configure, lab, ledger, setting, most):
    configure(WORKER=setting | {"COROUTINES": 3, "THREADS": 3})
    for kind in (lab.coroutine, lab.thread):
        kind.enqueue_many([{"label": "", "seconds": 0.02 * (number % 3)} for number in range(14)])
    processes.burst("--processes", 2)
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}
    assert max(Counter(pids(ledger)).values()) <= most


def test_shared_processes_count_towards_the_cap(processes, configure, lab, ledger):
    configure(WORKER={"MAX_PROCESSES": 2, "THREADS": 3})
    lab.thread.enqueue_many([("thread", "go")] * 20)
    worker = processes.worker()
    wait_for_starts(ledger, 6)
    wait_for(lambda: Job.objects.filter(status="running").count() == 6 and len(worker.runners()) == 2)
    assert len(ledger.entries("start")) == 6


def test_middleware_of_each_kind_wraps_jobs_of_each_kind(processes, configure, lab):
    configure(MIDDLEWARE=[f"tests.lab.shared.{name}_middleware" for name in ("either", "async", "either")])
    made = [lab.coroutine.enqueue("x"), lab.coroutine.using(max_retries=0).enqueue("x"), lab.thread.enqueue("x")]
    made.append(jobs.echo.enqueue("x"))
    stopped = lab.thread.using(timeout="300ms", stop_grace="1h", max_retries=0).enqueue("x", seconds=600)
    processes.burst()
    for job in made:
        outer, (middle, (inner, _)) = wait_for_status(job, "succeeded").result
        assert (outer, middle, inner) == ("either", "async", "either")
    assert history(stopped) == ("failed", 0, ["timeout"])


def test_a_worker_refuses_middleware_that_cannot_wrap_a_shared_coroutine(processes, configure, lab):
    configure(MIDDLEWARE=["tests.lab.shared.sync_middleware"])
    worker = processes.start("jobmaster_worker")
    assert worker.finish() == 1
    assert "tests.lab.shared.sync_middleware is only sync, so it cannot wrap the shared coroutine" in worker.output


def test_no_cursor_or_transaction_outlives_a_sync_call(processes, configure, lab):
    configure(WORKER={"COROUTINE_CONNECTIONS": 2})
    items = [note.text for note in Note.objects.bulk_create(Note(text=f"item {number}") for number in range(5))]
    iterating, holding = lab.iterate.enqueue_many([()] * 6), lab.hold_a_transaction.enqueue()
    processes.burst()
    assert [job.result for job in Job.objects.filter(pk__in=iterating)] == [items] * 6
    assert "left a transaction open" in wait_for_status(holding, "failed").error
    assert not Note.objects.filter(text="never committed").exists()
    assert not Log.objects.filter(job__in=iterating).exists()


@pytest.mark.postgresql
@pytest.mark.direct
def test_connections_are_bounded_and_pass_on_no_session_state(processes, configure, lab, ledger):
    configure(WORKER={"COROUTINE_CONNECTIONS": 2, "THREADS": 3})
    slow = lab.querying_coroutine.enqueue("slow")
    processes.worker("--processes", 2)
    wait_for_starts(ledger, 1)
    coroutines, threads = lab.session_coroutine.enqueue_many([()] * 40), lab.session_thread.enqueue_many([()] * 3)
    # All wait at once, with one connection between them.
    wait_for(lambda: Note.objects.filter(text="waiting").count() == 40)
    ledger.open("go")
    wait_until_finished(Job.objects.exclude(pk=slow.pk))
    threads += lab.session_thread.enqueue_many([()] * 3)
    wait_until_finished(Job.objects.exclude(pk=slow.pk))
    for ids, most in [(coroutines, 1), (threads, 3)]:
        seen = [one for job in Job.objects.filter(pk__in=ids) for one in job.result]
        assert {len(one) for one in seen} == {1}
        assert len({one[0] for one in seen}) <= most
    slow.cancel()
    wait_for_status(slow, "cancelled")


def test_a_sync_call_that_waits_for_another_does_not_keep_it_from_a_thread_or_a_connection(processes, configure, lab):
    configure(WORKER={"THREADS": 1, "COROUTINE_CONNECTIONS": 1})
    job = lab.nesting.using(timeout="20s").enqueue(3)
    processes.burst()
    assert history(job) == ("succeeded", 0, [])


def test_coroutines_have_a_cache_client_for_each_thread_and_not_for_each_job(processes, configure, lab):
    configure(WORKER={"COROUTINE_CONNECTIONS": 2, "PROCESSES": 1})
    lab.cache_client.enqueue_many([()] * 20)
    processes.burst()
    pairs = {tuple(job.result) for job in Job.objects.all()}
    assert len({client for client, _ in pairs}) == len({thread for _, thread in pairs}) == len(pairs) <= 2
