import pytest
from playwright.sync_api import expect

from jobmaster.models import Job
from tests.agents.fleet import FAIL, HUB_SETTINGS, LAB, failed_job, online, start_agent
from tests.lab import jobs

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases=["default", "other"])]


def test_a_failed_remote_job_is_found_and_retried(visit, admin_user, live_server, processes, configure):
    configure(**HUB_SETTINGS)
    start_agent(processes, f"{live_server.url}/jobmaster/agents/", IS_JOB_TYPE_ALLOWED=LAB, SHARE_PAYLOADS=True)
    job = failed_job(jobs.fail, 1, "the printer is on fire")
    processes.worker("--cluster", "remote", "--processes", 1)
    online()

    page = visit(admin_user)
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Agents").click()
    page.get_by_role("link", name="north").click()
    page.get_by_role("link", name="1 failed").click()
    page.get_by_role("link", name=FAIL).click()
    expect(page.locator(".jm-callout")).to_contain_text("the printer is on fire")
    page.get_by_role("button", name="Retry").click()

    expect(page.get_by_role("region", name="Latest changes")).to_contain_text("done")
    expect(page.locator("#jm-status")).to_have_text("succeeded")
    assert Job.objects.using("other").get(pk=job.pk).attempts == 2
