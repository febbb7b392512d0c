"""What a hub's pages ask of an agent, and what they say came of it."""

import pytest

from jobmaster import job as declare
from jobmaster.models import Agent, AgentRequest, Job, Schedule
from jobmaster.store.agents import registrations
from jobmaster.store.db.transactions import table
from tests.admin.pages import form_data, say_yes
from tests.agents.fleet import ECHO, LAB
from tests.lab import jobs
from tests.monitoring.states import ago, forced

pytestmark = pytest.mark.django_db(databases=["default", "other"])
FLEET = "/admin/jobmaster/agent/"


@pytest.fixture
def base(caller, configure):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": [*LAB, "unique"]})
    return f"{FLEET}{caller.register().pk}/"


@pytest.fixture
def opened(admin_client, caller, base):
    """What the form of one of the agent's pages would post."""

    def open_page(tail):
        admin_client.get(base + tail)
        caller.serve()
        return form_data(admin_client.get(base + tail))

    return open_page


@pytest.fixture
def told(admin_client, caller, base):
    def latest():
        caller.serve()
        change = admin_client.get(f"{base}changes/").context["listing"]["changes"][0]
        return change["caveat"] or change["outcome"]

    return latest


def test_several_jobs_are_asked_about_and_no_success_hides_a_refusal(admin_client, caller, base, opened):
    ticked = [jobs.nothing.enqueue() for _ in range(7)]
    data = opened("jobs/") | {"action": "cancel", "job": [job.pk for job in ticked]}
    page = admin_client.post(f"{base}act/", data)
    assert "Cancel 7 jobs in north?" in page.text and not AgentRequest.objects.filter(question="").exists()
    say_yes(page), say_yes(page)
    ticked[0].cancel()
    caller.serve()
    text = admin_client.get(f"{base}jobs/").text
    assert "Only an unfinished job can be cancelled" in text and "6 done, 0 pending, 1 not as asked" in text


def test_one_job_can_be_ticked_in_the_longest_list(admin_client, base, opened, told, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 30
    ids = jobs.nothing.enqueue_many([()] * 40)
    assert admin_client.post(f"{base}act/", opened("jobs/") | {"action": "cancel", "job": ids[0]}).status_code == 302
    assert told() == "done"


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_change_says_what_really_came_of_it(admin_client, base, opened, told):
    def act(action, job):
        admin_client.post(f"{base}act/", opened(f"jobs/{job.pk}/") | {"action": action})
        return told()

    parent = jobs.nothing.enqueue()
    child = jobs.nothing.using(depends_on=[parent]).enqueue()
    assert act("cancel", parent) == "done"
    assert act("retry", child).startswith("1 job was cancelled again at once")
    busy = forced(jobs.nothing.enqueue(), status="running", claim=parent.pk, worker_id=parent.pk)
    assert act("cancel", busy).endswith("It may yet succeed.")


def test_an_enqueue_is_asked_for_once_and_says_when_a_key_absorbed_it(admin_client, base, opened, told):
    declare(name="unique", unique_key="only")(lambda: None)
    data = opened("enqueue/") | {"job_name": "unique"}
    for _ in range(2):
        admin_client.post(f"{base}enqueue/", data)
    assert told() == "done" and AgentRequest.objects.filter(question="").count() == 1
    admin_client.post(f"{base}enqueue/", opened("enqueue/") | {"job_name": "unique"})
    assert told().startswith("No new job was made") and Job.objects.count() == 1
    assert "run_after" in admin_client.post(f"{base}enqueue/", data | {"run_after": "-36500d"}).context["form"].errors


def test_a_change_names_its_schedule(admin_client, base, opened, told):
    schedule = Schedule.objects.create(name="nightly report", job_name=ECHO, cron="@daily", status="paused")
    admin_client.post(f"{base}act/", opened("schedules/") | {"action": "pause", "schedule": schedule.pk})
    assert told() == "Passed over the schedule: paused already."
    assert "Pause schedule nightly report" in admin_client.get(f"{base}changes/").text


def test_an_agent_that_is_long_offline_keeps_its_changes_for_their_time(admin_client, base, opened, told):
    admin_client.post(f"{base}act/", opened(f"jobs/{jobs.nothing.enqueue().pk}/") | {"action": "cancel"})
    assert told() == "done"
    table(Agent, "default").update(online_until=ago(days=1), forget_at=ago(hours=23))
    assert "Listed only while its changes are kept" in admin_client.get(FLEET).text
    assert "Cancel job" in admin_client.get(f"{base}changes/").text
    AgentRequest.objects.update(keep_until=ago(minutes=1))
    registrations.tidy()
    assert not Agent.objects.exists()


def test_a_login_may_lead_to_the_address_of_the_actions(admin_client, base):
    assert admin_client.get(f"{base}act/").url == f"{base}changes/"
