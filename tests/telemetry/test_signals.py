import json

import pytest

import jobmaster
from jobmaster import job, signals
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.testing import drain
from tests.lab import jobs
from tests.lab.models import Note
from tests.support.collector import Collector
from tests.support.examples import example, settings_with
from tests.support.waiting import wait_for, wait_for_status


def lives(ledger):
    """For each process, the signals that it sent."""
    found = {}
    for entry in ledger.entries():
        if entry["event"].startswith(("job_", "process_")):
            found.setdefault(entry["pid"], []).append(entry.get("outcome", entry["event"]))
    return list(found.values())


def test_a_worker_sends_each_signal_in_its_place(processes, configure, ledger):
    configure(IMPORTS=["tests.lab.hooked"], WORKER={"PROCESSES": 1, "MAX_JOBS_PER_PROCESS": 2})
    worker = processes.worker(LAB_SECONDS_TO_STOP=0.1)
    wait_for_status(jobs.fail.using(max_retries=1).enqueue(), "failed")
    wait_for_status(jobs.mark.using(timeout="1s", stop_grace="10s", max_retries=0).enqueue(seconds=60), "failed")
    cancelled = jobs.mark.using(stop_grace="10s").enqueue("cancelled", seconds=60)
    wait_for(lambda: "cancelled" in ledger.labels())
    cancelled.cancel()
    wait_for_status(cancelled, "cancelled")
    wait_for_status(jobs.nothing.enqueue(), "succeeded")
    assert worker.stop() == 0
    assert lives(ledger) == [
        ["process_started", "job_started", "retried", "job_started", "failed", "process_stopping"],
        ["process_started", "job_started", "failed"],
        ["process_started", "job_started", "interrupted"],
        ["process_started", "job_started", "succeeded", "process_stopping"],
    ]
    raised = [entry["exception"] for entry in ledger.entries("job_finished")]
    assert raised == ["ValueError", "ValueError", "JobTimeout", "JobInterrupted", None]
    assert {entry["prepared"] for entry in ledger.entries("job_started")} == {"yes"}
    assert Note.objects.count() == 5 and "a receiver's fault" in worker.output


@pytest.mark.slow
def test_a_slow_start_is_waited_for_and_a_stop_that_hangs_is_not(processes, configure, ledger):
    configure(IMPORTS=["tests.lab.hooked"], WORKER={"PROCESSES": 1})
    done = jobs.nothing.enqueue()
    worker = processes.burst(LAB_SECONDS_TO_START=6, LAB_SECONDS_TO_STOP=600)
    assert wait_for_status(done, "succeeded").attempts == 1
    assert lives(ledger) == [["process_started", "job_started", "succeeded"]] and not worker.descendants()


def test_the_documented_receivers_work(processes, configure, tmp_path):
    (tmp_path / "audit.py").write_text(example("signals.process_started"))
    configure(IMPORTS=["audit"])
    done = jobs.nothing.enqueue()
    with Collector() as collector:
        worker = processes.burst(env=settings_with(tmp_path) | collector.environment)
    assert list(map(json.loads, collector.bodies("/jobs"))) == [{"id": str(done.pk), "outcome": "succeeded"}]
    assert "ERROR" not in worker.output


def test_drain_sends_a_job_s_signals_to_those_who_listen_for_that_job(db):
    @job
    def snoozes():
        raise jobmaster.Snooze("1h")

    def hear(context, outcome, exception, **kwargs):
        heard.append((context.job_id, outcome, type(exception)))

    heard = []
    signals.job_finished.connect(hear, sender=snoozes)
    try:
        jobs.nothing.enqueue()
        snoozed = snoozes.enqueue()
        drain()
    finally:
        signals.job_finished.disconnect(hear, sender=snoozes)
    assert heard == [(snoozed.pk, "snoozed", jobmaster.Snooze)]


def outermost(context, call_next):
    return ["project", *call_next()]


def by_path(context, call_next):
    return ["second", *call_next()]


@pytest.mark.usefixtures("nothing_shared")
def test_a_job_s_middleware_runs_inside_the_project_s_and_for_that_job_alone(db, configure):
    configure(MIDDLEWARE=[f"{__name__}.outermost"])

    @job(middleware=[lambda context, call_next: ["first", *call_next()], f"{__name__}.by_path"])
    async def wrapped():
        return ["job"]

    wrapped.using(lane="other").enqueue()
    jobs.echo.enqueue(["plain"])
    drain()
    results = dict(Job.objects.values_list("name", "result"))
    assert results == {wrapped.name: ["project", "first", "second", "job"], jobs.echo.name: ["project", "plain"]}


@pytest.mark.parametrize("middleware", [[42], ["no.such.thing"], "nodots"])
def test_what_is_no_middleware_is_refused_at_definition(middleware):
    with pytest.raises(InvalidOption, match="middleware: "):
        job(middleware=middleware)(lambda: None)
