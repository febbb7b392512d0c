"""What hands really do: double clicks, Enter, and coming back to a page after the session has ended."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from jobmaster.models import Job, Schedule
from tests.browser.test_operating import press
from tests.lab import jobs
from tests.monitoring.states import ago, finished

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases="__all__")]


@pytest.fixture
def page(visit, admin_user, configure, settings):
    settings.TIME_ZONE = "America/New_York"
    configure(CLUSTERS={"default": {}, "far": {"DATABASE": "other"}})
    return visit(admin_user)


def press_twice(page, name):
    """As a double click does when the server is slow: both requests arrive, and the browser shows the second answer."""
    page.get_by_role("button", name=name, exact=True).evaluate(
        """button => {
            const body = new URLSearchParams(new FormData(button.form, button));
            const url = button.form.getAttribute("action") ?? "";
            fetch(url, {method: "POST", body, redirect: "manual", keepalive: true});
            button.click();
        }"""
    )


def test_a_double_click_does_its_work_once_and_says_what_it_did(page):
    said, far = page.locator(".messagelist"), Job.objects.using("other")
    page.goto("job/add/")
    page.get_by_label("Job", exact=True).select_option(jobs.nothing.name)
    page.get_by_label("Cluster").select_option("far")
    page.get_by_role("button", name="Enqueue").dblclick(delay=20)
    expect(said).to_contain_text("Enqueued 1 job.")

    schedule = Schedule.objects.create(name="daily", job_name=jobs.nothing.name, cron="@daily", cluster="far")
    page.goto(f"schedule/{schedule.pk}/change/")
    press_twice(page, "Trigger")
    expect(said).to_contain_text("Triggered daily.")

    finished(30)
    page.goto("job/?status=failed")
    page.get_by_label("Select all that match").check()
    press(page, "Retry")
    press_twice(page, "Yes, retry")
    expect(said).to_contain_text("Retried 30 jobs.")
    assert far.count() == 2


def test_enter_starts_and_removes_nothing(page):
    Schedule.objects.create(name="daily", job_name=jobs.nothing.name, cron="@daily")
    finished(2, at=ago(days=10))
    posted = []
    page.on("request", lambda request: posted.extend([request.url] * (request.method == "POST")))
    for path in ("schedule/", "job/"):
        page.goto(path)
        (tick := page.locator("td.jm-tick input").first).check()
        tick.press("Enter")
    page.goto("cluster/default/purge-older/?age=7d&statuses=failed")
    assert posted == []
    with page.expect_navigation():
        page.get_by_label("Finished more than").press("Enter")
    expect(page.locator(".jm-figure")).to_contain_text("Purge 2 jobs")
    page.get_by_label("Finished more than").fill("20d")
    press(page, "Yes, purge")
    expect(page.locator(".jm-question")).to_contain_text("There is nothing to purge.")
    assert Job.objects.count() == 2


def test_an_action_after_the_session_has_ended_leads_back_to_its_page(page, admin_user):
    finished(2)
    page.goto("job/?status=failed")
    page.locator("td.jm-tick input").first.check()
    Session.objects.all().delete()
    press(page, "Retry")
    expect(page.locator(".messagelist")).to_contain_text("Your session had ended, so nothing was done.")
    page.get_by_label("Username").fill(admin_user.username)
    page.get_by_label("Password").fill("password")
    press(page, "Log in")
    page.wait_for_url("**/job/?status=failed")
    page.get_by_label("Tick all on this page").check()
    press(page, "Retry")
    press(page, "Yes, retry")
    expect(page.locator(".messagelist")).to_contain_text("Retried 2 jobs.")


def test_a_schedules_form_keeps_its_times_in_its_own_zone(page):
    start = ago(days=1).replace(second=0, microsecond=5)
    row = Schedule.objects.create(
        name="s", job_name=jobs.nothing.name, every="1h", time_zone="Asia/Tokyo", start_at=start
    )
    page.goto(f"schedule/{row.pk}/change/")
    page.locator("[name=end_at_0]").fill("2100-01-07")
    page.locator("[name=end_at_1]").fill("09:00")
    press(page, "Save")
    expect(page.locator(".messagelist")).to_contain_text("changed successfully")
    row.refresh_from_db()
    assert (row.start_at, row.end_at.isoformat()) == (start, "2100-01-07T00:00:00+00:00")
