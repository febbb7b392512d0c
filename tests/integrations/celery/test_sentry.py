import json

import pytest

from jobmaster.models import Job
from tests.lab.on_celery import tasks
from tests.support.waiting import wait_until_finished

# The SDK turns its integration for Celery on by itself. Celery's users often set it up in this signal.
SET_UP = """
import os, sentry_sdk
from celery import signals

@signals.celeryd_init.connect
def set_sentry_up(**kwargs):
    sentry_sdk.init(dsn=os.environ["SENTRY_DSN"], traces_sample_rate=1)
"""


@pytest.mark.slow
def test_each_failure_is_one_event(worker, project, collector):
    raising = [tasks.log_in.delay("ann", "hunter2 hunter2"), tasks.flaky.delay(9)]
    stopped = [tasks.crash.delay("early"), tasks.crash_late.delay("late"), tasks.overrun.delay()]
    for no_failure in (tasks.flaky.s(1), tasks.fail_as_expected.s(), tasks.fan_out.s(1), tasks.crash_once.s("once")):
        no_failure.delay()
    process = worker(env=project(SET_UP))
    wait_until_finished(Job.objects)
    process.stop()

    references = {str(pk): reference for pk, reference in Job.objects.values_list("pk", "reference")}
    events = collector.items("event")
    assert sorted(references[event["tags"]["job_id"]] for event in events) == sorted(r.id for r in raising + stopped)
    by_celerys_integration = [event["tags"]["celery_task_id"] for event in events if "celery_task_id" in event["tags"]]
    assert sorted(by_celerys_integration) == sorted(result.id for result in raising)
    assert "hunter2" not in json.dumps(events)
