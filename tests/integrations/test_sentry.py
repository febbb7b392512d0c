import json
import re
from uuid import uuid4

import pytest
from django.utils import timezone

from jobmaster.integrations.sentry.check_ins import slug_of, timing_of
from jobmaster.models import Job, Schedule
from jobmaster.store.db.transactions import table
from tests.lab import jobs
from tests.support.examples import example
from tests.support.waiting import wait_for, wait_until_finished

# What a project may have done: its own hook, errors logged as events, SQL parameters, and an event before the fork.
CUSTOMISED = """
import logging, os, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

def stamp(event, hint):
    event.setdefault("extra", {})["own"] = str(hint.get("exc_info", [0, 0])[1])
    return event

sentry_sdk.init(
    dsn=os.environ["SENTRY_DSN"],
    before_send=stamp,
    integrations=[LoggingIntegration(event_level=logging.ERROR)],
    _experiments={"record_sql_params": True},
)
sentry_sdk.set_tag("region", "eu")
sentry_sdk.capture_message("Starting")
"""


@pytest.mark.slow
def test_a_project_s_own_set_up_is_kept_and_gives_no_second_event(processes, observed, collector, project):
    failing = [
        observed.charge.using(max_retries=0).enqueue("ann", "hunter2"),
        observed.pay.enqueue("4000-hunter2", cvc=123),
        observed.enqueue_then_fail.enqueue(),
        observed.log_and_raise.enqueue(),
        observed.log_and_raise.enqueue("hunter2"),
        observed.raise_the_same.enqueue(),
        observed.raise_the_same.enqueue(),
        observed.crash.enqueue("hunter2"),
    ]
    processes.burst(env=project(CUSTOMISED))
    events = collector.items("event")
    assert sorted(event["tags"].get("job_id", "") for event in events) == ["", *sorted(str(j.pk) for j in failing)]
    assert all(event["tags"]["region"] == "eu" and "own" in event["extra"] for event in events)
    assert "INSERT INTO" in json.dumps(events) and "hunter2" not in json.dumps(events)
    frames = [
        frame
        for event in events
        for exception in event.get("exception", {}).get("values", [])
        for frame in exception.get("stacktrace", {}).get("frames", [])
    ]
    (paying,) = [frame["vars"] for frame in frames if frame["function"] == "pay"]
    assert paying == {"card": "********", "cvc": "********", "form": {"number": "'********'"}}
    ours = [frame for frame in frames if frame["module"].startswith("jobmaster.")]
    assert ours and not any("vars" in frame for frame in ours)


@pytest.mark.slow
def test_jobs_that_share_a_process_share_no_scope(processes, observed, collector, project):
    ids = [
        str(pk)
        for definition in (observed.shared_coroutine, observed.shared_thread)
        for pk in definition.enqueue_many([(f"hunter2-{number}",) for number in range(5)])
    ]
    processes.burst(env=project(example("sentry_sdk.init"), example("TracerProvider()")))
    events = collector.items("event")
    assert sorted(event["tags"]["job_id"] for event in events) == sorted(ids)
    for event in events:
        assert [pk for pk in ids if pk in json.dumps(event)] == [event["user"]["id"]] == [event["tags"]["job_id"]]
    for spans in (collector.sentry_spans(), collector.otel_spans()):
        assert sorted(span.attributes["messaging.message.id"] for span in spans) == sorted(ids * 2)
        assert len({span.trace for span in spans}) == len(spans)
    assert not any(b"hunter2" in body for _, body in collector.requests)


@pytest.mark.slow
def test_a_monitored_schedule_checks_in_once_for_each_run(processes, configure, observed, collector, project, tmp_path):
    (tmp_path / "reports.py").write_text(example("monitor=True"))
    yearly = {"cron": "@yearly", "monitor": True}
    runs = {
        "flaky": Schedule.objects.create(name="flaky", job_name=jobs.fail.name, kwargs={"times": 1}, **yearly),
        "fails": Schedule.objects.create(name="fails", job_name=jobs.fail.name, max_retries=0, **yearly),
        "crashes": Schedule.objects.create(name="crashes", job_name=observed.crash.name, args=["x"], **yearly),
        "": Schedule.objects.create(name="unwatched", job_name=jobs.nothing.name, cron="@yearly"),
    }
    environment = project(example("sentry_sdk.init"))
    configure(CRON={"PROCESSES": 1}, IMPORTS=["tests.lab.observed", "reports"])
    worker = processes.worker(env=environment)
    configure(IMPORTS=[])

    runs["morning-report"] = wait_for(Schedule.objects.filter(name="morning-report").first)
    ids = {}
    for name, schedule in runs.items():
        ids[name] = schedule.trigger().pk.hex
        wait_until_finished(Job.objects)
        if name == "flaky":
            wait_for(lambda: len(collector.items("check_in")) == 3)
    assert worker.stop() == 0
    statuses = {}
    for check_in in collector.items("check_in"):
        assert check_in["check_in_id"] == ids[check_in["monitor_slug"]]
        statuses.setdefault(check_in["monitor_slug"], []).append(check_in["status"])
    # A process that dies at once may not have sent its first.
    assert statuses.pop("crashes") in (["error"], ["in_progress", "error"])
    assert statuses == {
        "flaky": ["in_progress", "in_progress", "ok"],
        "fails": ["in_progress", "error"],
        "morning-report": ["in_progress", "ok"],
    }
    config = next(one for one in collector.items("check_in") if one["monitor_slug"] == "morning-report")
    assert config["monitor_config"]["schedule"] == {"type": "crontab", "value": "0 7 * * mon-fri"}
    assert config["monitor_config"]["timezone"] == "Europe/Berlin"


@pytest.mark.parametrize(
    ("cron", "every", "timing"),
    [
        ("@daily", "", ["crontab", "0 0 * * *"]),
        ("30 */5 9-17 ? january monday", "", ["crontab", "*/5 9-17 * jan mon"]),
        ("0 22-1 * * sat-sun", "", ["crontab", "0 0,1,22,23 * * 0,6"]),
        ("0 0 l * *", "", []),
        ("0 0 * * mon#2", "", []),
        ("", "90s", ["interval", 2, "minute"]),
        ("", "1 year", ["interval", 12, "month"]),
    ],
)
def test_a_timing_is_put_in_sentry_s_terms_or_left_out(cron, every, timing):
    assert list((timing_of(cron, every) or {}).values()) == timing


def test_sentry_is_given_no_timing_for_days_that_must_both_match():
    assert timing_of("0 9 13 * fri", "", match_both_days=True) is None
    assert timing_of("0 9 * * fri", "", match_both_days=True)["value"] == "0 9 * * fri"


def test_schedules_with_like_names_get_slugs_of_their_own():
    slugs = [
        slug_of(name) for name in ("shop.jobs.a_b", "Shop jobs a_b", "x" * 60, "y" + "x" * 60, "日報", "月報", "42")
    ]
    assert slugs[0] == "shop-jobs-a_b" and len(set(slugs)) == len(slugs)
    assert all(re.fullmatch(r"(?!\d+$)[a-z0-9_-]{1,50}", slug) for slug in slugs)


@pytest.mark.slow
def test_a_sentry_that_does_not_answer_holds_up_neither_jobs_nor_the_exit(processes, observed, collector, project):
    collector.is_answering.clear()
    # At two seconds each they would outlast the test's patience.
    jobs.fail.using(max_retries=0).enqueue_many([{}] * 40)
    processes.burst(env=project(example("sentry_sdk.init")))
    assert Job.objects.filter(status="failed", error="ValueError: boom").count() == 40


@pytest.mark.slow
def test_more_lost_jobs_than_the_sdk_s_queue_holds_all_arrive(processes, collector, project):
    jobs.nothing.using(max_retries=0).enqueue_many([{}] * 250)
    lost = {"status": "running", "claim": uuid4(), "worker_id": uuid4(), "attempts": 1, "started_at": timezone.now()}
    table(Job, "default").update(**lost)
    processes.run("jobmaster_coordinator", "--once", env=project(example("sentry_sdk.init")))
    assert len({event["tags"]["job_id"] for event in collector.items("event")}) == 250
    assert not collector.sentry_spans()


BROKEN_DUTY = """
from jobmaster.telemetry.processes import worker_changed

def break_a_duty(**kwargs):
    from jobmaster.store.jobs import expiry
    expiry.sweep = lambda cluster: 1 / 0

worker_changed.connect(break_a_duty)
"""


@pytest.mark.slow
@pytest.mark.parametrize("set_up", [example("sentry_sdk.init"), CUSTOMISED], ids=["plain", "logging events"])
def test_a_duty_that_fails_is_one_event(processes, collector, project, set_up):
    def failures():
        return [event for event in collector.items("event") if "ZeroDivisionError" in json.dumps(event)]

    worker = processes.worker(env=project(set_up, BROKEN_DUTY))
    wait_for(failures)
    worker.stop()
    assert len(failures()) == 1


POST_A_FORM = """
import sentry_sdk
from django.contrib.auth.models import User
from django.test import Client
from jobmaster.store.jobs import enqueue

enqueue.enqueue_one = lambda *args, **kwargs: 1 / 0
client = Client(raise_request_exception=False, headers={"host": "localhost"})
client.force_login(User.objects.create_superuser("ann"))
client.post("/admin/jobmaster/job/add/", dict(name="%s", cluster="default", args='["%%s"]' %% "2retnuh"[::-1]))
sentry_sdk.flush(30)
"""


@pytest.mark.slow
def test_what_is_posted_to_the_admin_does_not_reach_sentry(processes, collector, project):
    script = POST_A_FORM % jobs.echo.name
    processes.run("shell", "-c", script, env=project(example("sentry_sdk.init"), 'ALLOWED_HOSTS = ["localhost"]'))
    (event,) = collector.items("event")
    assert event["exception"]["values"][-1]["type"] == "ZeroDivisionError"
    assert "hunter2" not in json.dumps(event)
