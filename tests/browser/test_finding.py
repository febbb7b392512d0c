"""From what an operator knows to the cause and the remedy, in a zone other than UTC and with several clusters."""

import pytest
from playwright.sync_api import expect

from jobmaster.models import Job
from jobmaster.queries import scanning
from jobmaster.testing import drain
from tests.admin.conftest import staff_user
from tests.browser.test_operating import follow, press
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced
from tests.queries.test_limits import blocked

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases=["default", "other"])]


@pytest.fixture
def page(visit, configure, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    configure(CLUSTERS={"default": {}, "far": {"DATABASE": "other"}})
    return visit(staff_user("view_job", "view_job_payload", "retry_job"))


def fail(*messages, **options):
    made = [jobs.fail.using(max_retries=0, **options).enqueue(message=message) for message in messages]
    drain(raise_errors=False)
    return made


def queued(cluster="default"):
    return set(Job.objects.in_cluster(cluster).filter(status="queued"))


def search(page, text):
    page.get_by_role("searchbox", name="Search").fill(text)
    page.keyboard.press("Enter")


def test_from_an_orders_number_to_its_remedy(page):
    wanted, _other = fail("order 151 was declined", "order 1510 was declined", cluster="far")
    search(page, "#151")
    follow(page, "Search in far")
    expect(page.locator(".jm-findings")).to_have_text("1 job")
    follow(page, jobs.fail.name)
    expect(page.locator("details[open]")).to_contain_text("ValueError: order 151 was declined")
    press(page, "Retry")
    expect(page.locator("#jm-status")).to_have_text("queued")
    assert queued("far") == {wanted}


def test_from_something_failed_this_morning_to_its_remedy(page):
    old, *declined, _other = fail(*(f"order {n} was declined" for n in range(3)), "out of tea")
    forced(old, finished_at=ago(days=2))
    follow(page, "Errors")
    page.get_by_label("From", exact=True).fill("yesterday 06:00")
    press(page, "Show")
    expect(page.locator(".jm-findings")).to_contain_text("06:00 JST")
    page.get_by_role("row").filter(has_text="order … was declined").get_by_role("button", name="Retry").click()
    expect(page.locator("#content")).to_contain_text("Retry 2 jobs")
    press(page, "Yes, retry")
    expect(page.locator(".jm-findings")).to_contain_text("1 failed job")
    assert queued() == set(declined)


def test_a_long_search_goes_on_by_itself_until_it_finds_something(page, monkeypatch):
    monkeypatch.setattr(scanning, "SCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "FIRST_STEP", 4)
    jobs.echo.enqueue(151)
    finished(13)
    search(page, "value=151")
    expect(page.locator(".jm-call")).to_have_text("value=151")
    expect(page.get_by_role("link", name="Previous page")).to_have_count(0)


def test_the_pages_fit_a_phone(page):
    fail("x" * 300, lane="y" * 60)
    blocked("z" * 200)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("job/errors/", "job/limits/", f"job/?since=1h&cause={'x' * 150}"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
