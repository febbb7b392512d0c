import re
from datetime import datetime, timedelta
from html import unescape

import pytest
from django.contrib.admin import AdminSite
from django.contrib.auth.models import Group, Permission

from jobmaster.models import Job, Log
from jobmaster.queries import scanning
from jobmaster.store.cluster import clusters, folding, lanes
from jobmaster.testing import drain
from tests.admin.conftest import VIEWER, staff_user
from tests.admin.pages import ADMIN
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced
from tests.queries.test_limits import blocked
from tests.queries.test_search import failed, ids
from tests.support.examples import example

pytestmark = pytest.mark.django_db

JOBS = f"{ADMIN}job/"
MARKUP = "<script>alert(1)</script>"


def listed(response):
    return [job["id"] for job in response.context["listing"]["jobs"]]


def link(response, text):
    match = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{text}', response.text)
    return match and unescape(match[1])


def test_most_failing_leads_to_the_failures_of_its_period_only(admin_client):
    old, new = (jobs.fail.using(max_retries=0).enqueue() for _ in range(2))
    drain(raise_errors=False)
    folding.fold(clusters.get())
    forced(old, finished_at=ago(hours=2))
    for period, expected in (("hour", [new]), ("day", [new, old])):
        dashboard = admin_client.get(ADMIN, {"period": period})
        assert listed(admin_client.get(link(dashboard, "fail <span"))) == ids(*expected)
        assert admin_client.get(link(dashboard, "By cause")).context["errors"]["failures"] == len(expected)


def test_the_short_id_in_a_list_can_be_searched_for(staff):
    viewer, _jobs = staff(*VIEWER), finished(3)
    page = viewer.get(JOBS)
    short = re.findall(r'class="jm-id[^>]*>(\w+)<', page.text)[1]
    assert listed(viewer.get(JOBS, {"q": short})) == [listed(page)[1]]


def test_a_filtered_list_has_a_count_and_a_way_back_from_each_page(admin_client):
    finished(120)
    jobs.echo.enqueue()
    first = admin_client.get(JOBS, {"since": "1h", "status": "failed"})
    second = admin_client.get(link(first, "Next page"))
    third = admin_client.get(link(second, "Next page"))
    assert all("120 jobs" in page.text for page in (first, second, third))
    assert listed(admin_client.get(link(third, "Previous page"))) == listed(second) != listed(third)
    for way_back in (link(second, "Previous page"), link(third, "First page")):
        assert listed(admin_client.get(way_back)) == listed(first)
    assert link(first, "Previous page") is link(third, "Next page") is None


def test_a_search_that_finds_nothing_in_its_time_does_not_say_that_nothing_matches(admin_client, monkeypatch):
    monkeypatch.setattr(scanning, "SCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "FIRST_STEP", 2)
    finished(3)
    page = admin_client.get(JOBS, {"q": "151"})
    assert "Searched back to" in page.text and "No job matches" not in page.text
    assert "No job matches" in admin_client.get(link(page, "Search further back")).text


def test_times_are_read_in_the_zone_that_the_page_names(admin_client, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    (job,) = finished(at=datetime.fromisoformat("2020-01-31T00:30Z"))
    page = admin_client.get(JOBS, {"since": "2020-01-31 09:00", "until": "2020-01-31 10:00"})
    assert listed(page) == ids(job) and "Asia/Tokyo" in page.text and "from 2020-01-31 09:00 JST" in page.text


@pytest.mark.parametrize("path", ["job/", "job/errors/", "log/"])
def test_a_wrong_filter_is_named_and_selects_nothing(admin_client, path):
    finished()
    for query, error in (({"since": "30"}, "From: “30” is not a time"), ({"since": "1h", "until": "2h"}, "To: The")):
        page = admin_client.get(ADMIN + path, query)
        assert error in page.text and "jm-table" not in page.text


def test_payloads_are_neither_searched_nor_grouped_by_without_the_permission(staff):
    job = failed(jobs.echo.using(tags="user:private").enqueue("private"), "Private: thing")
    blocked("private")
    viewer = staff(*VIEWER)
    page = viewer.get(JOBS, {"q": "private"})
    assert listed(page) == [] and "were not searched" in page.text
    assert viewer.get(JOBS, {"cause": "Private: thing"}).context["listing"] is None
    for path in ("", "errors/", "limits/", f"{job.pk}/change/"):
        assert "rivate" not in viewer.get(JOBS + path).text
    assert {staff("view_log").get(JOBS + path).status_code for path in ("errors/", "limits/")} == {403}


def test_what_users_wrote_stays_text(admin_client):
    parent = failed(jobs.echo.using(tags=MARKUP).enqueue(MARKUP), "<script>alert")
    child = jobs.echo.using(depends_on=[parent]).enqueue()
    blocked(MARKUP)
    query = {"q": MARKUP, "tag": MARKUP, "name": MARKUP, "cause": MARKUP}
    pages = [admin_client.get(JOBS, query), admin_client.get(JOBS, {"since": MARKUP})]
    pages += [
        admin_client.get(JOBS + p) for p in ("", "errors/", "limits/", f"{parent.pk}/change/", f"{child.pk}/change/")
    ]
    assert all("&lt;script&gt;alert" in page.text and "<script>alert" not in page.text for page in pages)


def test_a_limit_leads_to_its_waiting_jobs(admin_client):
    waiting = blocked("tenant:7", 2)
    blocked("tenant:8")
    page = admin_client.get(f"{JOBS}limits/")
    assert listed(admin_client.get(link(page, "tenant:7"))) == ids(*reversed(waiting))


def test_a_job_shows_the_failure_that_it_comes_from_however_far_back(admin_client, staff):
    job = jobs.fail.using(max_retries=0).enqueue(message="the card was declined")
    for _ in range(3):
        job = jobs.nothing.using(depends_on=[job, jobs.nothing.enqueue()]).enqueue()
    drain(raise_errors=False)
    assert Job.objects.get(pk=job.pk).status == "cancelled"
    assert "the card was declined" in admin_client.get(f"{JOBS}{job.pk}/change/").text
    hidden = staff(*VIEWER).get(f"{JOBS}{job.pk}/change/").text
    assert "it depends on has failed" in hidden and "declined" not in hidden


def test_a_job_says_that_its_lane_is_paused(admin_client):
    waiting, elsewhere, (done,) = jobs.echo.enqueue(), jobs.echo.using(lane="mail").enqueue(), finished()
    lanes.set_paused(clusters.get(), "default", True)
    says = ["is paused" in admin_client.get(f"{JOBS}{job.pk}/change/").text for job in (waiting, elsewhere, done)]
    assert says == [True, False, False]


def test_ran_for_leaves_out_the_wait_of_a_job_cancelled_between_retries(admin_client):
    forced(jobs.echo.enqueue(), attempts=1, started_at=ago(hours=3)).cancel()
    failed(jobs.echo.enqueue(), "", started_at=(start := ago(hours=1)), finished_at=start + timedelta(seconds=2))
    assert [job["run_seconds"] for job in admin_client.get(JOBS).context["listing"]["jobs"]] == [2, None]


def test_logs_are_searched_and_an_empty_result_is_not_called_an_empty_log(admin_client):
    def page(**query):
        return admin_client.get(f"{ADMIN}log/", {"of": "jobs"} | query)

    assert "Nothing has been logged" in page().text
    job = jobs.echo.enqueue()
    for message, hours in (("Order 151 paid", 3), ("Order 1510 paid", 0), ("Sent order 151", 0)):
        Log.objects.create(cluster="default", job=job, created_at=ago(hours=hours), level=20, message=message)
    for query, count in (({"q": "ORDER 151"}, 2), ({"q": "paid"}, 2), ({"q": "151", "since": "1h"}, 1)):
        assert len(page(**query).context["listing"]["logs"]) == count
    for query in ({"level": "error"}, {"q": "refund"}, {"until": "7d"}):
        assert "No line matches" in (text := page(**query).text) and "Nothing has been logged" not in text


@pytest.mark.parametrize("permission", ["retry_job", "operate_job"])
def test_retry_job_allows_a_retry_and_nothing_else(staff, permission):
    client, (job,) = staff("view_job", permission), finished()
    assert 'value="retry"' in client.get(f"{JOBS}errors/").text
    assert ('value="cancel"' in client.get(JOBS).text) == (permission == "operate_job")
    client.post(f"{JOBS}act/", {"action": "retry", "job": job.pk})
    assert Job.objects.get().status == "queued"
    others = [client.post(f"{JOBS}act/", {"action": action, "job": job.pk}) for action in ("run_now", "cancel")]
    others.append(client.post(f"{JOBS}lanes/", {"lane": "default", "pause": ""}))
    assert {response.status_code for response in others} == {403 if permission == "retry_job" else 302}


@pytest.mark.django_db(databases=["default", "other"])
@pytest.mark.urls("tests.admin.custom_site")
def test_an_objects_page_lists_the_jobs_with_its_tag_in_every_cluster(admin_client, configure):
    configure(CLUSTERS={"default": {}, "far": {"DATABASE": "other"}})
    group = Group.objects.create(name="ops")
    path = f"/ops/auth/group/{group.pk}/change/"
    assert f"No job is tagged group:{group.pk}." in admin_client.get(path).text
    own = [jobs.echo.using(cluster=name, tags=f"group:{group.pk}").enqueue("private") for name in ("default", "far")]
    other = jobs.echo.using(tags=f"group:{group.pk}0").enqueue()
    page = admin_client.get(path)
    assert all(f"/ops/jobmaster/job/{job.pk}/" in page.text for job in own) and str(other.pk) not in page.text
    assert 'name="name"' in page.text and "private" in page.text
    assert listed(admin_client.get(link(page, "All 1"))) == ids(own[0])
    assert "jobs-panel" not in admin_client.get("/ops/auth/group/add/").text


@pytest.mark.urls("tests.admin.custom_site")
@pytest.mark.parametrize("permissions", [(), ("view_job",)])
def test_the_panel_obeys_the_permissions(client, permissions):
    group, user = Group.objects.create(name="ops"), staff_user(*permissions)
    user.user_permissions.add(Permission.objects.get(codename="view_group"))
    client.force_login(user)
    job = failed(jobs.echo.using(tags=f"group:{group.pk}").enqueue("private"), "private")
    text = client.get(f"/ops/auth/group/{group.pk}/change/").text
    assert (str(job.pk) in text) == bool(permissions) and "private" not in text
    assert "tag=" not in text


@pytest.mark.parametrize("query", ["job/?q=", "job/?tag="])
def test_a_guessed_tag_is_not_confirmed_to_somebody_who_may_not_see_tags(client, admin_client, query):
    job = jobs.echo.using(tags="patient:ann").enqueue()
    assert str(job.pk) in admin_client.get(f"{ADMIN}{query}patient:ann").text
    client.force_login(staff_user("view_job"))
    text = client.get(f"{ADMIN}{query}patient:ann").text
    assert str(job.pk) not in text and "Searched by tag" not in text


def test_the_panel_of_the_docs_takes_a_template_for_its_tag():
    exec(example("class OrderAdmin(JobsPanel", "admin.md"), names := {"__name__": __name__})
    assert names["OrderAdmin"](Group, AdminSite()).get_job_tag(Group(pk=151)) == "order:151"
