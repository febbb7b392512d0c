import signal

import pytest

from jobmaster import get_job
from tests.lab.models import Note
from tests.support.waiting import wait_for, wait_for_status


@pytest.mark.slow
def test_a_loop_outlasts_its_timeout_and_a_shutdown_without_repeating_an_item(processes, ledger, resuming, configure):
    configure(WORKER={"SHUTDOWN_TIMEOUT": "10m"})
    endless = resuming.loops.using(timeout="1h").enqueue(10**9, 0.01)
    worker = processes.worker()
    wait_for(lambda: ledger.entries("item"))
    worker.send_signal(signal.SIGTERM)
    worker.finish()
    assert f"{endless.pk} handed over" in worker.output
    done = endless.steps.get().result["done"]
    assert (get_job(endless.pk).status, ledger.labels("item")) == ("queued", list(range(done)))
    endless.cancel()

    long = resuming.loops.using(timeout="3s").enqueue(40, 0.1)
    processes.burst()
    assert (wait_for_status(long, "succeeded").result, long.attempts) == (sum(range(40)), 1)
    assert ledger.labels("item")[done:] == list(range(40))
    assert not long.failures.exists() and not endless.failures.exists()


@pytest.mark.slow
def test_steps_in_shared_and_exclusive_jobs_and_the_cursor_at_a_timeout(processes, ledger, resuming):
    processes.worker()
    labels = [*map(str, range(20)), "stalls"]
    coroutines = [resuming.on_the_loop.using(timeout="5s").enqueue(label) for label in labels]
    threads = [resuming.on_a_thread.enqueue(f"thread {number}") for number in range(5)]
    stalling = resuming.stalls_once.using(timeout="3s").enqueue(4)
    joiner = resuming.joins.enqueue([one.pk for one in coroutines + threads])
    for one in coroutines + threads:
        assert one.signal("go", "now")
    assert wait_for_status(joiner, "succeeded").result == ["now"] * 21 + [["now", "a"]] * 5
    assert sorted(ledger.labels("step")) == sorted([*labels, *(f"thread {number}" for number in range(5))])
    assert sorted(Note.objects.values_list("text", flat=True)) == sorted(labels)
    wait_for_status(stalling, "succeeded")
    items = ledger.labels("item")
    assert [one for one in items if isinstance(one, int)] == [0, 1, 2, 2, 3]
    assert sorted(one for one in items if isinstance(one, str)) == sorted(f"{a} {b}" for a in labels for b in range(3))
