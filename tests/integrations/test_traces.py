"""Which trace a job belongs to, however it came to be. In one process, with `drain()`."""

import pytest
import sentry_sdk

from jobmaster.models import Job
from tests.support.examples import example

SCRIPT = """
import sentry_sdk
from opentelemetry import baggage, context, trace
from jobmaster import job
from jobmaster.models import Schedule
from jobmaster.testing import drain
from tests.lab import jobs
from tests.backend import tasks

@job(name="sees_baggage")
def sees_baggage():
    return baggage.get_baggage("tenant")

is_static = sentry_sdk.VERSION.startswith("2.") and sentry_sdk.get_client().options.get("trace_lifecycle") != "stream"
start = sentry_sdk.start_transaction if is_static else sentry_sdk.traces.start_span
with start(name="caller"), trace.get_tracer("lab").start_as_current_span("caller"):
    jobs.nothing.enqueue_many([{}] * 3)
    jobs.fail.using(max_retries=1, on_failure=jobs.echo).enqueue()
    jobs.mark.using(metadata={"pad": "x" * 950}).enqueue()
    tasks.echo.enqueue(1)
    Schedule.objects.create(name="s", job_name=jobs.die.name, args=[0], cron="@yearly").trigger()
    for value in ("acme", "x" * 3000):
        token = context.attach(baggage.set_baggage("tenant", value))
        sees_baggage.enqueue()
        context.detach(token)
with start(name="drain"), trace.get_tracer("lab").start_as_current_span("drain"):
    drain(raise_errors=False)
"""


# SDK 2 can be told to stream its spans, as SDK 3 always does.
SET_UPS = {"documented": example("sentry_sdk.init")}
if sentry_sdk.VERSION.startswith("2."):
    SET_UPS["streaming"] = SET_UPS["documented"].replace("1.0)", '1.0, trace_lifecycle="stream")')


@pytest.mark.slow
@pytest.mark.parametrize("set_up", SET_UPS)
def test_every_way_of_enqueueing_has_its_trace(processes, configure, collector, project, set_up):
    configure(CLUSTERS={"default": {"MAX_MESSAGE_BYTES": 1024}})
    backend = {"default": {"BACKEND": "jobmaster.backend.JobMasterBackend"}}
    environment = project(SET_UPS[set_up], example("TracerProvider()"))
    processes.run("shell", "-c", f"exec({SCRIPT!r}, {{'__name__': 'script'}})", env=environment, TASKS=backend)
    for spans, producer, consumer in (
        (collector.sentry_spans(), "queue.publish", "queue.process"),
        (collector.otel_spans(), "producer", "consumer"),
    ):
        by_id = {span.id: span for span in spans}
        roots = {span.name: span.trace for span in spans if span.name in ("caller", "drain")}
        attempts = {}
        for span in (span for span in spans if span.kind == consumer):
            attempts.setdefault(span.attributes["jobmaster.job.name"].rpartition(".")[2], []).append(span)
        (scheduled,) = attempts.pop("die")
        assert scheduled.trace not in roots.values() and not scheduled.parent
        counts = {"nothing": 3, "fail": 2, "echo": 2, "mark": 1, "sees_baggage": 2}
        assert {name: len(some) for name, some in attempts.items()} == counts
        assert {(span.trace, by_id[span.parent].kind) for some in attempts.values() for span in some} == {
            (roots["caller"], producer)
        }
        (batch,) = {span.parent for span in attempts["nothing"]}
        assert by_id[batch].attributes["messaging.batch.message_count"] == 3
        assert {span.attributes["jobmaster.job.outcome"] for span in attempts["fail"]} == {"retried", "failed"}
    assert [job.result for job in Job.objects.filter(name="sees_baggage").order_by("created_at")] == ["acme", None]
    assert Job.objects.get(name__endswith="mark").metadata.keys() == {"pad"}


STEPS = """
from opentelemetry import trace
from jobmaster import job
from jobmaster.models import Schedule
from jobmaster.testing import drain

@job(name="flow", takes_context=True, max_retries=0)
def flow(context):
    context.step("charge", lambda: trace.get_tracer("lab").start_span("inside").end())
    list(context.iterate("items", [1]))
    context.sleep("nap", "1h")
    context.atomic_step("book", lambda: 1 / 0)

flow.enqueue()
job(name="naps", takes_context=True)(lambda context: context.sleep("nap", "10m"))
Schedule.objects.create(name="nightly", job_name="naps", every="1d", monitor=True)
drain(advance="1d1h", raise_errors=False)
"""


@pytest.mark.slow
def test_each_step_has_a_span_and_a_suspension_is_no_failure(processes, collector, project):
    environment = project(SET_UPS["documented"], example("TracerProvider()"))
    processes.run("shell", "-c", f"exec({STEPS!r}, {{'__name__': 'script'}})", env=environment)
    spans = {span.id: span for span in collector.otel_spans()}
    inside = [
        (span.name, parent.attributes.get("jobmaster.job.outcome", parent.name), span.attributes.get("error.type"))
        for span in spans.values()
        if (parent := spans.get(span.parent)) and parent.kind != "producer" and span.name.split()[0].islower()
    ]
    assert [one for one in inside if one[0] != "inside"][:5] == [
        ("step charge", "suspended", None),
        ("iterate items", "suspended", None),
        ("sleep nap", "suspended", None),
        ("sleep nap", "failed", None),
        ("atomic_step book", "failed", "ZeroDivisionError"),
    ]
    assert ("inside", "step charge", None) in inside
    assert [event["exception"]["values"][-1]["type"] for event in collector.items("event")] == ["ZeroDivisionError"]
    check_ins = [
        (one["status"], one.get("monitor_config", {}).get("max_runtime")) for one in collector.items("check_in")
    ]
    assert check_ins[:4] == [("in_progress", 121), ("in_progress", 7 * 24 * 60), ("in_progress", 121), ("ok", None)]
