"""The hub's admin. The agent's side is played in this process, by the agent's own code."""

import json
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobmaster.agents.agent import reads
from jobmaster.models import AgentRequest, Job, Schedule
from jobmaster.store.agents import registrations
from tests.admin.conftest import staff_user
from tests.agents.fleet import ECHO, FAIL, LAB, SECRET, failed_job
from tests.agents.protocol.test_wire import AWKWARD, with_one_part_replaced
from tests.lab import jobs
from tests.monitoring.states import live_worker

pytestmark = pytest.mark.django_db(databases=["default", "other"])

FLEET = "/admin/jobmaster/agent/"
MARKUP = "<script>alert(1)</script>"


def staff(*codenames):
    client = Client()
    client.force_login(staff_user(*codenames))
    return client


@pytest.fixture
def base(caller, configure):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB, "SHARE_PAYLOADS": True})
    return f"{FLEET}{caller.register().pk}/"


@pytest.fixture
def pages(base):
    job = failed_job(jobs.log_in, "private-user", {"password": SECRET})
    schedule = Schedule.objects.create(name="nightly", job_name=ECHO, cron="@daily", args=["private-argument"])
    schedule.trigger()
    live_worker()
    tails = ["change/", "jobs/", f"jobs/{job.pk}/", "schedules/", f"schedules/{schedule.pk}/", "workers/"]
    return [base + tail for tail in tails]


def filled_in(client, caller, path, *tamper):
    client.get(path)
    caller.serve(*tamper)
    response = client.get(path)
    assert response.status_code == 200
    return response.text


def retry(client, base, job, name=FAIL):
    described = json.dumps({str(job.pk): [name, name]})
    return client.post(f"{base}act/", {"action": "retry", "job": job.pk, "described": described}, follow=True)


def test_a_page_waits_for_nobody_and_asks_once(admin_client, caller, base):
    job = jobs.echo.enqueue()
    for _ in range(2):
        assert 'data-live="0.25"' in admin_client.get(f"{base}jobs/").text
    assert AgentRequest.objects.count() == 1
    assert f"{base}jobs/{job.pk}/" in filled_in(admin_client, caller, f"{base}jobs/")


def test_payloads_need_the_permission_even_just_after_another_user_saw_them(admin_client, caller, pages):
    seen = "".join(filled_in(admin_client, caller, path) for path in pages)
    assert "private-user" in seen
    assert "private-argument" in seen
    assert SECRET not in seen
    assert not re.search(r"<script(?![^>]* src=)|<style| style=| on\w+=", seen)
    viewer = staff("view_agent")
    hidden = "".join(filled_in(viewer, caller, path) for path in pages)
    assert "nightly" in hidden
    assert "private" not in hidden
    assert 'name="action"' not in hidden


def test_a_cap_troubles_and_an_endless_timeout_are_shown_without_payloads(caller, base):
    live_worker(max_processes=16, troubles=[{"code": "out_of_descriptors", "message": "Raise ulimit.", "lane": None}])
    job = jobs.nothing.using(timeout="never", stop_grace="7s").enqueue()
    viewer = staff("view_agent")
    assert "Raise ulimit." in filled_in(viewer, caller, f"{base}change/")
    assert re.search("cap of 16.*Raise ulimit", filled_in(viewer, caller, f"{base}workers/"), re.DOTALL)
    assert re.search(r"<dd>never</dd>\s*<dt>Stop grace</dt><dd>7s", filled_in(viewer, caller, f"{base}jobs/{job.pk}/"))


def test_each_outcome_is_shown_and_is_in_the_history(admin_client, caller, base):
    def latest():
        return admin_client.get(f"{base}changes/").context["listing"]["changes"][0]["outcome"]

    job = failed_job()
    assert ">pending<" in retry(admin_client, base, job).text
    caller.serve()
    assert latest() == "done"
    retry(admin_client, base, job)
    caller.serve()
    assert latest() == "refused"
    assert "Only a failed, cancelled or skipped job" in filled_in(admin_client, caller, f"{base}jobs/")
    for take, expected in [(list, "timed out"), (caller.poll, "outcome unknown")]:
        retry(admin_client, base, job)
        take()
        AgentRequest.objects.update(deadline=registrations.now())
        assert latest() == expected
    assert LogEntry.objects.filter(user__username="admin", change_message__contains=f"Retry job {job.pk}").count() == 4


def test_changes_need_their_permissions(caller, base):
    job, form = failed_job(), {"job_name": ECHO, "args": "[1]", "run_after": "90s", "priority": "4"}
    assert staff().get(FLEET).status_code == staff("view_job").get(f"{base}jobs/").status_code == 403
    assert retry(staff("view_agent", "operate_job"), base, job).status_code == 403
    for lacking in (staff("view_agent", "operate_agent"), staff("view_agent", "enqueue_job")):
        assert lacking.post(f"{base}enqueue/", form).status_code == 403
    assert not AgentRequest.objects.exists()
    operator = staff("view_agent", "operate_agent", "enqueue_job")
    assert f"{ECHO}(value)" in filled_in(operator, caller, f"{base}enqueue/")
    assert operator.post(f"{base}enqueue/", form).status_code == 302
    caller.serve()
    assert Job.objects.get().args == [1]


def test_a_job_is_enqueued_there_with_an_expiry_tags_and_a_key(admin_client, caller, base):
    form = {"job_name": ECHO, "expires": "1h", "tags": "a\n{value}", "idempotency_key": "k"}
    for _ in range(2):
        assert admin_client.post(f"{base}enqueue/", form).status_code == 302
        caller.serve()
    job = Job.objects.get()
    assert (job.tags, job.idempotency_key, (job.expires_at - job.run_after).seconds) == (["a", "{value}"], "k", 3600)


def test_the_hubs_rules_hide_the_buttons_and_refuse_what_is_behind_them(admin_client, caller, base, configure):
    job = failed_job()
    path = f"{base}jobs/{job.pk}/"
    assert 'value="retry"' in filled_in(admin_client, caller, path)
    configure(HUB={"IS_JOB_TYPE_ALLOWED": [ECHO]})
    assert 'value="retry"' not in admin_client.get(path).text
    assert "IS_JOB_TYPE_ALLOWED does not allow" in retry(admin_client, base, job).text
    retry(admin_client, base, job, name=ECHO)
    caller.serve()
    configure(HUB={"IS_JOB_TYPE_ALLOWED": None, "READ_ONLY": True})
    assert not re.search('value="retry"|Enqueue a job', admin_client.get(path).text)
    assert retry(admin_client, base, job).status_code == 403
    assert admin_client.post(f"{base}enqueue/", {"job_name": ECHO}).status_code == 403
    assert Job.objects.using("other").get().status == "failed"
    assert f'href="{FLEET}"' in admin_client.get("/admin/").text
    configure(HUB={"ENABLED": False})
    assert f'href="{FLEET}"' not in admin_client.get("/admin/").text


@pytest.mark.parametrize("query", ["take=0", "take=x", "status=%00", "q=%00", "cursor=x", "cluster=nowhere"])
def test_a_mangled_address_is_explained(admin_client, caller, base, query):
    assert re.search("errorlist|jm-callout jm-failed", filled_in(admin_client, caller, f"{base}jobs/?{query}"))


def is_time(text):
    return re.fullmatch(r"\d{4}-\d\d-\d\dT.*", text)


def extreme(value, number, time):
    """The same answer, with every free text, number and time at its worst."""
    if isinstance(value, dict):
        changed = {key: extreme(item, number, time) for key, item in value.items()}
        texts = ("name", "lane", "error", "message", "cluster", "job_name", "description", "traceback", "version")
        changed |= {key: f"{MARKUP}\0\ud800" for key in texts if key in value}
        return changed | ({"lanes": {"items": 1}} if "heartbeat_at" in value else {})
    if isinstance(value, list):
        return [extreme(item, number, time) for item in value]
    if type(value) in (int, float):
        return number
    return time if isinstance(value, str) and is_time(value) else value


@pytest.mark.parametrize(
    ("number", "time"), [(float("inf"), AWKWARD[5]), (-(10**400), AWKWARD[6])], ids=["high", "low"]
)
def test_what_an_agent_sends_stays_text(admin_client, caller, pages, number, time):
    def tamper(reply):
        return json.dumps(reply | {"answer": extreme(reply["answer"], number, time)})

    line = {"health": reads.READERS["health"]({}, False), **reads.READERS["overview"]({}, False)}
    assert caller.post("report", json.dumps(extreme(line, number, time))).status_code == 200
    for path in [*pages, FLEET]:
        text = filled_in(admin_client, caller, path, tamper)
        assert MARKUP not in text
        assert "&lt;script&gt;" in text


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_an_answer_with_any_part_replaced_breaks_no_page(admin_client, caller, pages, data):
    AgentRequest.objects.all().delete()
    path = data.draw(st.sampled_from(range(len(pages))))

    def tamper(reply):
        return json.dumps(reply | {"answer": with_one_part_replaced(reply["answer"], data)})

    assert MARKUP not in filled_in(admin_client, caller, pages[path], tamper)
