"""Searching an agent's jobs, errors, limits and logs. Its side is played in this process, by its own code."""

import html
import re
from datetime import timedelta

import pytest

from jobmaster.admin import agent_changes
from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import operations
from jobmaster.models import Agent, AgentRequest, Job
from tests.admin.pages import answer
from tests.agents.fleet import LAB, SECRET, failed_job
from tests.agents.test_pages import FLEET, filled_in, staff
from tests.lab import jobs
from tests.queries.test_limits import blocked

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.fixture
def ask(caller, configure, admin_client):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB, "SHARE_PAYLOADS": True})
    base = f"{FLEET}{caller.register().pk}/"

    def ask(page, query="", client=admin_client, tamper=()):
        return filled_in(client, caller, f"{base}{page}/?cluster=remote&{query}", *tamper)

    return ask


@pytest.fixture
def job():
    blocked("private-key", cluster="remote")
    return failed_job(jobs.log_in, "private-user", {"password": SECRET}, tags="user:private-tag")


def test_an_agent_is_searched_like_the_hubs_own_jobs(ask, job):
    for query in ("q=user%3Dprivate-user", f"q={job.pk.hex[-8:]}", "q=user:private-tag", "q=refused&since=1h"):
        assert str(job.pk) in (page := ask("jobs", query)) and "1 job<" in page, query
    for query in (f"q={SECRET}", "until=1h", "q=refused&priority=1"):
        assert "No job matches" in ask("jobs", query), query
    assert "ValueError: refused: {…: …} None" in ask("errors", "since=1h")
    assert str(job.pk) in ask("jobs", "status=failed&cause=ValueError: refused: {…: …} None")
    assert "private-key" in ask("limits")
    assert str(job.pk) in ask("logs", "of=jobs&q=logging")
    assert "No line matches" in ask("logs", f"of=jobs&q={SECRET}")


@pytest.mark.parametrize("withheld_by", ["agent", "hub"])
def test_without_leave_no_payload_is_searched_or_sent(ask, job, configure, admin_client, withheld_by):
    configure(AGENT={"SHARE_PAYLOADS": withheld_by == "hub"})
    client = staff("view_agent") if withheld_by == "hub" else admin_client
    assert "No job matches" in (page := ask("jobs", "q=private-user", client)) and "were not searched" in page
    assert str(job.pk) not in ask("jobs", "cause=ValueError: refused: {…: …} None", client)
    for page in ("jobs", "errors", "limits", f"jobs/{job.pk}"):
        assert "tests.lab.jobs" in ask(page, "", client)
    if withheld_by == "agent":
        assert "SHARE_PAYLOADS" in ask("logs", "of=jobs")
    sent = str(list(AgentRequest.objects.values_list("answer", "reason")))
    assert "private" not in sent and "refused" not in sent and "Logging" not in sent


def test_an_older_agent_is_listed_as_before_and_says_what_it_cannot_do(ask, job, caller, admin_client):
    def as_released(reply):
        answer = {key: value for key, value in reply["answer"].items() if key not in ("count", "searched_as")}
        return reply | {"answer": answer}

    def refusing(reason):
        return [lambda reply: {"id": reply["id"], "code": 400, "reason": reason}]

    page = ask("jobs", "q=log_in&status=failed", tamper=[as_released])
    assert str(job.pk) in page and "searches only whole ids and names" in page
    admin_client.get(f"{FLEET}{Agent.objects.get().pk}/jobs/?q=echo&since=&until=&lane=&priority=")
    assert [asked["parameters"] for asked in caller.poll()] == [{"search": "echo"}]
    with pytest.raises(operations.wire.InvalidMessage) as unknown_filter:
        operations.parameters(operations.InCluster, {"since": "x"})
    assert "Upgrade it" in ask("jobs", "since=1h", tamper=refusing(str(unknown_filter.value)))
    assert "Upgrade it" in ask("errors", tamper=refusing("This agent has no operation list_errors."))
    admin_client.post(f"{FLEET}{Agent.objects.get().pk}/enqueue/", {"job_name": jobs.echo.name, "tags": "new"})
    caller.serve(*refusing(str(unknown_filter.value)))
    assert "one of its options. Upgrade it" in ask("changes")


def test_an_error_group_is_retried_as_far_as_it_was_shown(ask, caller, admin_client, monkeypatch):
    def question():
        filled_in(admin_client, caller, link)
        return admin_client.get(link)

    def statuses():
        return [Job.objects.in_cluster("remote").get(pk=one.pk).status for one in (*group, other)]

    monkeypatch.setattr(agent_changes, "MOST_TICKED", 2)
    monkeypatch.setattr(asking, "FRESH_FOR", timedelta(hours=1))
    other, group = failed_job(jobs.fail), [failed_job(jobs.log_in, "ann", {}) for _ in range(3)]
    link = html.unescape(re.search(r'href="([^"]*errors/retry/[^"]*log_in[^"]*)"', ask("errors"))[1])
    page = question()
    assert "Retry 2 jobs in north?" in page.text and "Repeat it for the rest" in page.text
    assert admin_client.post(*answer(page)).url.endswith("/errors/?cluster=remote")
    assert "Yes, retry" not in admin_client.get(link).text
    caller.serve()
    assert statuses() == ["failed", "queued", "queued", "failed"]
    page = question()
    assert "Retry 1 job in north?" in page.text and "Repeat it" not in page.text
    admin_client.post(*answer(page))
    caller.serve()
    assert statuses() == ["queued", "queued", "queued", "failed"]
    viewer = staff("view_agent", "view_job_payload")
    assert "errors/retry/" not in ask("errors", client=viewer) and viewer.get(link).status_code == 403
