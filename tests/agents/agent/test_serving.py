"""An agent's last word, against a hub that asks for what it should not."""

import time
from uuid import uuid4

import pytest

from jobmaster.agents.agent import serving
from jobmaster.agents.agent.changes import Request
from jobmaster.models import AppliedChange, Job, Schedule
from jobmaster.store.db.transactions import table
from tests.agents.fleet import ECHO, FAIL, LAB, NOTHING, failed_job
from tests.lab import jobs

pytestmark = pytest.mark.django_db(databases=["default", "other"])


def ask(operation, request_id=None, seconds=60, **parameters):
    request = Request(str(request_id or uuid4()), operation, parameters, True, "ann", time.monotonic() + seconds)
    return serving.reply_to(request)


def test_rules_go_by_the_canonical_name(configure):
    job = jobs.echo.enqueue()
    table(Job, "default").update(name="lab.old_echo")
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": ["lab.old_*"]})
    assert ask("cancel", id=str(job.pk), job_name="lab.old_echo")["code"] == 403
    assert ask("enqueue", job_name="lab.old_echo")["code"] == 403
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB})
    # The hub's rule would have judged the wrong name.
    assert ask("enqueue", job_name="lab.old_echo")["code"] == 409
    assert ask("cancel", id=str(job.pk), job_name=NOTHING)["code"] == 409
    assert ask("show_job", id=str(job.pk))["answer"]["job_type"] == ECHO
    assert ask("cancel", id=str(job.pk), job_name=ECHO)["code"] == 200


@pytest.mark.parametrize(
    ("parameters", "code"),
    [
        ({"on_failure": FAIL}, 400),
        ({"depends_on": []}, 400),
        ({"metadata": {}}, 400),
        ({"run_after": -1}, 400),
        ({"run_after": 1e10}, 409),
        ({"cluster": "nowhere"}, 404),
        ({"priority": "utmost"}, 409),
        ({"args": "[1, 2]"}, 409),
        ({"args": "[" * 100_000}, 409),
        ({"args": '["\\u0000"]'}, 409),
        ({"args": "[NaN]"}, 409),
        ({"kwargs": "[]"}, 409),
    ],
)
def test_a_bad_enqueue_is_refused_and_leaves_nothing(configure, parameters, code):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": [ECHO]})
    assert ask("enqueue", job_name=ECHO, **parameters)["code"] == code
    assert not Job.objects.exists()
    assert not AppliedChange.objects.exists()


def test_a_change_is_recorded_in_its_clusters_database_and_answered_alike_even_late(configure):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB})
    job, request_id = failed_job(), uuid4()
    first = ask("retry", request_id, id=str(job.pk), job_name=FAIL)
    job.cancel()
    assert ask("retry", request_id, seconds=0, id=str(job.pk), job_name=FAIL) == first
    assert first["code"] == 200
    assert ask("retry", seconds=0, id=str(job.pk), job_name=FAIL)["code"] == 408
    assert Job.objects.using("other").get().status == "cancelled"
    assert [AppliedChange.objects.using(db).count() for db in ("default", "other")] == [0, 1]


def test_a_refusal_quotes_no_stored_argument_unless_payloads_are_shared(configure):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB})
    schedule = Schedule.objects.create(name="nightly", job_name=ECHO, cron="@daily", status="paused")
    Schedule.objects.update(kwargs={"private": 1})
    reply = ask("resume", id=str(schedule.pk), job_name=ECHO)
    assert reply["code"] == 409
    assert "private" not in reply["reason"]
    configure(AGENT={"SHARE_PAYLOADS": True})
    assert "private" in ask("resume", id=str(schedule.pk), job_name=ECHO)["reason"]


def test_an_unknown_operation_or_row_is_named():
    assert "no operation purge" in ask("purge")["reason"]
    assert {ask(name, id=str(uuid4()))["code"] for name in ("show_job", "show_schedule")} == {404}
    assert ask("list_jobs", cursor="nonsense")["reason"].startswith("cursor:")
