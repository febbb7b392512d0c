"""The documented set-ups of Sentry, OpenTelemetry and JSON logs at once, through every way that a job fails."""

import json
import signal

import pytest
from django.conf import settings

from jobmaster.models import Job, Worker
from jobmaster.store.db.transactions import table
from tests.integrations.conftest import PASSWORD
from tests.support.examples import example
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

EVERYTHING = [example("sentry_sdk.init"), example("TracerProvider()"), example("JsonFormatter")]
TRACED_SQL = "from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor; PsycopgInstrumentor().instrument()"
slow = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_burst", "recycling"),
    [
        pytest.param(True, {"MAX_JOBS_PER_PROCESS": 1}, id="burst, recycled"),
        pytest.param(True, {}, id="burst", marks=slow),
        pytest.param(False, {}, id="lasting", marks=slow),
        pytest.param(False, {"MAX_MEMORY_MB": 1}, id="lasting, recycled", marks=slow),
    ],
)
def test_each_failure_arrives_once_and_alone(processes, configure, observed, collector, project, is_burst, recycling):
    environment = project(*EVERYTHING)
    lost = observed.hang.enqueue(PASSWORD)
    vanishing = processes.start("jobmaster_worker")
    wait_for_status(lost, "running")
    vanishing.signal_all(signal.SIGKILL)
    vanishing.wait()
    # In place of waiting for its lease to end.
    table(Worker, "default").delete()
    # First, since a crash loses the spans that its process has yet to send.
    crashing = observed.crash.enqueue(PASSWORD)
    failures = {
        observed.charge.enqueue("ann", PASSWORD): ("Refused", 2),
        observed.charge.enqueue("bob", password=PASSWORD): ("Refused", 2),
        crashing: ("JobCrashed", 1),
        observed.overrun.enqueue(PASSWORD): ("JobTimeout", 1),
        lost: ("WorkerVanished", 1),
    }
    visit = ("shell", "-c", "from tests.lab.observed import visit; visit()")
    processes.run(*visit, env=environment, ROOT_URLCONF="tests.lab.observed")

    configure(WORKER=recycling)
    if is_burst:
        worker = processes.burst(env=environment)
    else:
        configure(WORKER={"CLAIM_LEASE": "6s", "HEARTBEAT_INTERVAL": "500ms"})
        worker = processes.worker(env=environment)
        wait_until_finished(Job.objects)
        wait_for(lambda: len(collector.items("event")) >= len(failures))
        assert worker.stop() == 0

    check_events(collector.items("event"), failures)
    check_trace(collector.sentry_spans(), "queue.publish", "queue.process", observed)
    check_trace(collector.otel_spans(), "producer", "consumer", observed)
    check_failed_spans(collector.otel_spans(), failures)
    check_lines(worker.output, failures)
    assert not any(b"hunter2" in body for _, body in collector.requests)


def check_events(events, failures):
    assert sorted(event["tags"]["job_id"] for event in events) == sorted(str(job.pk) for job in failures)
    by_id = {event["tags"]["job_id"]: event for event in events}
    for job, (title, attempt) in failures.items():
        event = by_id[str(job.pk)]
        assert event["exception"]["values"][-1]["type"] == title
        assert (event["tags"]["job_name"], int(event["tags"]["attempt"])) == (job.name, attempt)
        text = json.dumps([event.get(key) for key in ("user", "tags", "breadcrumbs", "extra", "contexts")])
        for customer in ("ann", "bob"):
            marks = [f"{kind}-{customer}" in text for kind in ("user", "tag", "crumb")]
            assert marks == [customer in job.args] * 3
        assert not any(str(other.pk) in json.dumps(event) for other in failures if other != job)
    ann, bob, crashed, timed_out, _ = (by_id[str(job.pk)] for job in failures)
    assert ann["fingerprint"] == bob["fingerprint"]
    assert len({tuple(event["fingerprint"]) for event in events}) == 4
    (exception,) = ann["exception"]["values"]
    assert exception["value"] == "401 for /charge?p=********"
    variables = exception["stacktrace"]["frames"][-1]["vars"]
    assert (variables["customer"], variables["author_id"], variables["password"]) == ("'ann'", "1234", "********")
    assert crashed["exception"]["values"][0]["value"] == "Its process exited with code 7."
    assert timed_out["exception"]["values"][0]["stacktrace"]["frames"][0]["function"] == "overrun"


def check_trace(spans, producer, consumer, observed):
    by_id = {span.id: span for span in spans}
    (span,) = [span for span in spans if span.kind == consumer and span.name.endswith(observed.child.name)]
    child = Job.objects.get(name=observed.child.name)
    assert child.result == child.metadata == {}
    wanted = {"system": "jobmaster", "destination.name": "default", "message.id": str(child.pk)}
    assert {key: span.attributes[f"messaging.{key}"] for key in wanted} == wanted
    chain = [span]
    while chain[-1].parent:
        chain.append(by_id[chain[-1].parent])
    ours = [(one.kind, one.name.rpartition(".")[2]) for one in chain[:4]]
    assert ours == [(consumer, "child"), (producer, "child"), (consumer, "parent"), (producer, "parent")]
    assert chain[-1].name in ("view", "/order/") and len({one.trace for one in chain}) == 1
    charges = [one for one in spans if one.kind == consumer and one.name.endswith(observed.charge.name)]
    assert [one.has_failed for one in charges] == [True] * 4 and not span.has_failed
    assert span.trace not in {one.trace for one in charges}


def check_failed_spans(spans, failures):
    final = [one for one in spans if one.attributes.get("jobmaster.job.outcome") == "failed" and one.has_failed]
    told = sorted((one.name.split()[0], one.attributes["error.type"]) for one in final)
    assert told == [
        *(("process", kind) for kind in ("JobTimeout", "Refused", "Refused")),
        *(("settle", kind) for kind in ("crashed", "lost", "timeout")),
    ]
    assert {one.attributes["messaging.message.id"] for one in final} == {str(job.pk) for job in failures}
    own = [one for one in spans if one.name == "POST /charge?p=********"]
    assert [one.attributes["exception.message"] for one in own] == ["401 for /charge?p=********"] * 4


def check_lines(output, failures):
    lines = [json.loads(line) for line in output.splitlines()]
    assert len(lines) == len(set(output.splitlines())) and lines[-1]["message"] == "Stopped."
    errors = [line for line in lines if line["levelname"] == "ERROR"]
    assert sorted((line["job_id"], line["attempt"]) for line in errors) == sorted(
        (str(job.pk), attempt) for job, (_, attempt) in failures.items()
    )
    assert sum("Refused: 401 for /charge?p=********" in line.get("exc_info", "") for line in errors) == 2
    own = [line for line in lines if line["message"] == "Charging ann with ********"]
    assert [(line["job_id"], line["attempt"]) for line in own] == [(str(next(iter(failures)).pk), n) for n in (1, 2)]
    assert "hunter2" not in output


def test_an_idle_worker_sends_nothing(processes, configure, collector, project):
    configure(WORKER={"HEARTBEAT_INTERVAL": "100ms", "PROCESSES": 1})
    # A sampler has the last word over a parent that was not sampled.
    sampler = "sentry_sdk.get_client().options['traces_sampler'] = lambda context: 1"
    worker = processes.worker(env=project(*EVERYTHING, sampler, TRACED_SQL * (settings.TEST_DATABASE != "sqlite")))
    beats = set()
    wait_for(lambda: beats.add(Worker.objects.get().heartbeat_at) or len(beats) > 4)
    assert worker.stop() == 0
    assert collector.requests == []


def test_nothing_is_imported_for_a_library_that_is_not_in_use(processes):
    script = """
import sys
from jobmaster.testing import drain
from tests.lab import jobs
import jobmaster.worker.supervisor
jobs.fail.using(max_retries=0).enqueue()
assert [job.telemetry for job in drain(raise_errors=False)] == [None]
assert not [name for name in sys.modules if name.startswith(("sentry", "opentelemetry", "jobmaster.integrations"))]
import sentry_sdk, opentelemetry.trace
jobs.nothing.enqueue()
assert [job.telemetry for job in drain()] == [None]
"""
    processes.run("shell", "-c", script)


def test_a_mock_in_place_of_a_library_does_not_keep_a_job_from_running(processes):
    script = """
import sys, unittest.mock
from jobmaster.testing import drain
from tests.lab import jobs
sys.modules["sentry_sdk"] = unittest.mock.Mock()
jobs.nothing.enqueue()
assert [job.status for job in drain()] == ["succeeded"]
"""
    processes.run("shell", "-c", script)
