"""A page keeps itself up to date, leaves alone what its reader is doing, and says so when it cannot."""

import re

import pytest
from django.contrib.sessions.models import Session
from django.test import Client
from playwright.sync_api import expect

from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters, lanes
from jobmaster.testing import drain
from tests.admin import every_page
from tests.agents.fleet import Caller
from tests.lab import jobs
from tests.monitoring.states import finished, forced
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases=["default", "other"])]


@pytest.fixture
def page(visit, admin_user):
    page = visit(admin_user)
    page.under_way = set()
    page.on("request", lambda request: request.resource_type == "fetch" and page.under_way.add(request))
    for ending in ("requestfinished", "requestfailed"):
        page.on(ending, lambda request: page.under_way.discard(request))
    page.on("load", lambda _: page.under_way.clear())
    page.clock.install()
    page.reload()
    return page


def refresh_until(page, locator):
    """The page's clock is left alone during a request, or its patience would run out in a moment."""

    def is_there():
        if not page.under_way:
            page.clock.fast_forward(5000)
        return locator.count()

    wait_for(is_there)


def test_the_focus_stays_on_its_own_lane_while_the_figures_go_on(page):
    jobs.nothing.using(lane="mail").enqueue()
    page.reload()
    page.keyboard.press("Tab")
    (pause := page.get_by_role("button", name="Pause mail")).focus()
    jobs.nothing.using(lane="exports").enqueue()
    refresh_until(page, page.get_by_role("button", name="Pause exports"))
    expect(pause).to_be_focused()

    # Enter must not do the opposite of what was meant.
    lanes.set_paused(clusters.get(), "mail", True)
    refresh_until(page, resume := page.get_by_role("button", name="Resume mail"))
    expect(resume).not_to_be_focused()


def test_a_traceback_keeps_its_scroll_its_selection_and_what_is_open(page):
    job = jobs.fail.using(max_retries=1, retry_delay=0).enqueue(message="a line\n" * 200)
    drain(raise_errors=False)
    forced(job, status="held", finished_at=None)
    page.goto(f"job/{job.pk}/change/")
    page.locator("#attempt-2 summary").click()
    page.locator("#attempt-1 summary").click()
    (traceback := page.locator("#attempt-1 pre")).select_text()
    traceback.evaluate("box => box.scrollTop = 300")
    selected, top = page.evaluate("getSelection().toString()"), traceback.bounding_box()["y"]

    forced(job, status="blocked", blocked_on="dependencies")
    refresh_until(page, page.get_by_text("This job waits for its dependencies"))
    assert traceback.evaluate("box => box.scrollTop") == 300
    assert page.evaluate("getSelection().toString()") == selected and "a line" in selected
    assert traceback.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator("#attempt-2 pre")).to_be_hidden()


def test_a_forms_error_stays_in_sight(page):
    schedule = Schedule.objects.create(name="nightly", job_name=jobs.nothing.name, cron="@daily")
    page.goto(f"schedule/{schedule.pk}/change/")
    page.get_by_label("Cron:").fill("61 * * * *")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(note := page.locator(".errornote")).to_be_in_viewport()
    top = note.bounding_box()["y"]
    schedule.pause()
    refresh_until(page, page.get_by_role("button", name="Resume"))
    assert note.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.get_by_label("Cron:")).to_have_value("61 * * * *")


def test_typing_outlasts_the_answer_of_an_agent(page, configure):
    configure(**every_page.SETTINGS)
    (job,) = finished()
    agent = (caller := Caller(Client())).register()
    page.goto(f"agent/{agent.pk}/jobs/")
    (search := page.get_by_role("searchbox", name="Search")).press_sequentially("half a wor")
    caller.serve()
    refresh_until(page, page.locator(f"[name=job][value='{job.pk}']"))
    page.keyboard.type("d")
    expect(search).to_have_value("half a word")


def test_a_page_that_cannot_be_refreshed_says_why_and_since_when_and_recovers(page):
    page.mouse.wheel(0, 2000)
    page.context.set_offline(True)
    refresh_until(page, notice := page.locator(".jm-stale"))
    expect(notice).to_be_in_viewport()
    expect(notice).to_contain_text(re.compile(r"cannot be refreshed.*\d\d:\d\d:\d\d UTC"))

    page.context.set_offline(False)
    finished(2)
    refresh_until(page, page.get_by_role("link", name="2 failed"))
    expect(notice).to_have_count(0)

    Session.objects.all().delete()
    refresh_until(page, page.get_by_text("Your session has ended"))


def test_a_failed_preview_does_not_leave_the_old_timing(visit, admin_user):
    page = visit(admin_user)
    page.goto("schedule/add/")
    page.get_by_label("Cron:").fill("0 7 * * *")
    expect(preview := page.locator("#jm-preview")).to_contain_text("07:00")
    failures = [
        lambda route: route.abort(),
        lambda route: route.fulfill(status=500),
        lambda route: route.fulfill(body='<div id="content">The database cannot be read.</div>'),
    ]
    for hour, fail in enumerate(failures):
        page.route("**/preview/**", fail)
        page.get_by_label("Cron:").fill(f"0 {hour} * * *")
        expect(preview).to_have_text("The timing cannot be previewed just now. It is checked when you save.")
        page.unroute_all()
        page.get_by_label("Every:").focus()
        expect(preview).to_contain_text(f"0{hour}:00")
