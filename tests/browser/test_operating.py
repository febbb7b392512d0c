import pytest
from playwright.sync_api import expect

from jobmaster.admin import job_walks
from jobmaster.models import Job, Schedule
from jobmaster.queries import selection
from jobmaster.store.cluster import counted_jobs
from tests.admin.conftest import VIEWER, staff_user
from tests.admin.pages import populate
from tests.lab import jobs
from tests.monitoring.states import ago, finished
from tests.support.waiting import wait_for, wait_for_status

pytestmark = pytest.mark.slow


@pytest.fixture
def page(visit, admin_user):
    return visit(admin_user)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.locator("#content").get_by_role("link", name=name).first.click()


def test_find_a_failed_job_and_retry_it(page, processes):
    processes.worker()
    wait_for_status(jobs.fail.using(max_retries=0).enqueue(times=1, message="out of tea"), "failed")
    page.reload()
    expect(page.get_by_label("Health")).to_contain_text("All is well")
    follow(page, "1 failed")
    page.get_by_role("searchbox", name="Search").fill("jobs.FAIL")
    press(page, "Search")
    page.wait_for_url("**q=jobs.FAIL**")
    follow(page, jobs.fail.name)
    expect(page.locator("details[open]")).to_contain_text("raise ValueError(message)")
    press(page, "Retry")
    expect(page.locator("#jm-status")).to_have_text("succeeded")


def test_cancel_a_running_job_and_stop_its_worker(page, processes):
    worker = processes.worker()
    job = jobs.talk.using(timeout="10m").enqueue(lines=4, gate="never")
    wait_for(lambda: job.refresh_from_db() or (job.progress or {}).get("done") == 4)
    page.reload()
    follow(page, "1 running")
    follow(page, jobs.talk.name)
    expect(page.locator("progress")).to_have_attribute("value", "4")
    press(page, "Cancel")
    expect(page.locator("#jm-status")).to_have_text("cancelled")

    page.goto("worker/")
    page.get_by_role("button", name="Stop").click()
    press(page, "Yes, stop it")
    assert worker.finish() == 0


def test_create_and_trigger_a_schedule(page, processes):
    processes.worker()
    follow(page, "Schedules")
    follow(page, "Add a schedule")
    page.get_by_label("Name:").fill("leap day")
    page.get_by_label("Job:").select_option(jobs.echo.name)
    page.get_by_label("Keyword arguments:").fill('{"value": 42}')
    page.get_by_label("Cron:").fill("0 7 30 2 *")
    expect(page.locator("#jm-preview")).to_contain_text("never")
    page.get_by_label("Cron:").fill("0 7 29 2 *")
    page.get_by_label("Time zone:").select_option("Europe/Berlin")
    expect(page.locator("#jm-preview")).to_contain_text("February (Europe/Berlin)")
    expect(page.locator("#jm-preview li")).to_have_count(5)
    press(page, "Save")
    press(page, "Trigger")
    expect(page.locator(".messagelist")).to_contain_text("Triggered leap day")
    assert wait_for_status(Schedule.objects.get().jobs.get(), "succeeded").result == 42


def test_purge_by_age_and_then_all_that_match(page, monkeypatch):
    monkeypatch.setattr(selection, "BATCH", 25)
    monkeypatch.setattr(counted_jobs, "BATCH", 25)
    monkeypatch.setattr(job_walks, "STEP_SECONDS", 0)
    finished(3, "succeeded", ago(days=40))
    finished(60, "cancelled")
    kept = finished(1, "failed")
    page.goto("cluster/default/change/")
    follow(page, "Purge older than")
    page.get_by_label("Finished more than").fill("30d")
    press(page, "Count them")
    expect(page.locator(".jm-figure")).to_contain_text("3 jobs")
    press(page, "Yes, purge")
    expect(page.locator(".messagelist")).to_contain_text("Deleted 3 jobs")

    page.goto("job/?status=cancelled")
    page.get_by_label("Select all that match").check()
    page.locator("[name=job]").first.uncheck()
    expect(page.get_by_label("Select all that match")).not_to_be_checked()
    page.get_by_label("Select all that match").check()
    press(page, "Purge")
    press(page, "Yes, purge")
    expect(page.locator(".messagelist")).to_contain_text("Deleted 60 jobs")
    assert list(Job.objects.all()) == kept


def test_a_viewer_is_offered_nothing_and_refused_all(visit):
    pages = populate()
    page = visit(staff_user(*VIEWER))
    only_for_looking = {"Search", "Find jobs", "History", "Dashboard", "Errors", "Limits"}
    only_for_looking |= {"Clusters", "Jobs", "Logs", "Schedules", "Workers"}
    for name in ("dashboard", "jobs", "failed job", "blocked job", "schedules", "schedule", "workers", "cluster"):
        assert page.goto(f"./{pages[name]}").ok
        offered = page.locator("#content :is(button, [type=submit], .jm-button):not([hidden])").all_inner_texts()
        assert set(offered) <= only_for_looking
    assert {page.goto(pages[name]).status for name in ("enqueue", "add schedule", "backfill", "purge")} == {403}

    before = list(Job.objects.order_by("pk").values())
    token = next(cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "csrftoken")
    form = {
        "csrfmiddlewaretoken": token,
        "everything": "on",
        "confirmed": "on",
        "schedule": str(Schedule.objects.get().pk),
    }
    for path, action in (("job", "retry"), ("job", "cancel"), ("job", "purge"), ("schedule", "trigger")):
        answer = page.request.post(f"{path}/act/", form=form | {"action": action})
        assert answer.status == 403 and "CSRF" not in answer.text()
    assert list(Job.objects.order_by("pk").values()) == before


def test_pages_fit_a_phone_under_a_strict_csp(page):
    def add_policy(route):
        response = route.fetch()
        route.fulfill(response=response, headers=response.headers | {"content-security-policy": "default-src 'self'"})

    pages, complaints = populate(), []
    page.on("console", lambda message: complaints.extend([message.text] * ("Content Security" in message.text)))
    page.route("**/admin/jobmaster/**", add_policy)
    page.set_viewport_size({"width": 375, "height": 700})
    for name in ("dashboard", "jobs", "failed job", "schedules", "schedule", "enqueue", "workers", "job logs"):
        page.goto(f"./{pages[name]}")
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 375, name
    page.unroute_all(behavior="ignoreErrors")
    assert complaints == []
