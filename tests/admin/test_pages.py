import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobmaster import job
from jobmaster.api import registry
from jobmaster.models import Cluster, Job, Log, PublishedJob, Schedule
from jobmaster.signals import before_enqueue
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules import firing
from jobmaster.testing import drain
from tests.admin.conftest import VIEWER
from tests.admin.pages import ADMIN, SECRET, populate
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced
from tests.support.outages import unreachable

pytestmark = pytest.mark.django_db(databases="__all__")


def render(client, pages, root=ADMIN):
    responses = {name: client.get(root + path) for name, path in pages.items()}
    assert {name: response.status_code for name, response in responses.items()} == dict.fromkeys(pages, 200)
    return {name: response.text for name, response in responses.items()}


def test_no_page_shows_a_secret_or_has_inline_code_or_loads_from_outside(admin_client, caplog):
    shown = render(admin_client, populate())
    assert [name for name, html in shown.items() if SECRET in html] == []
    ours = " ".join(record.getMessage() for record in caplog.records if record.name == "jobmaster")
    assert "failed for good" in ours and SECRET not in ours
    assert all(text in shown["failed job"] for text in ("********", "Traceback", "Logging in with", "ann"))
    assert "No job matches" in admin_client.get(f"{ADMIN}job/?q={SECRET}").text
    forbidden = re.compile(r"<style|\sstyle=|\son\w+=\"|<script(?![^>]*\ssrc=)|(?:src|href)=\"(?:https?:)?//")
    assert [name for name, html in shown.items() if forbidden.search(html)] == []


def test_a_secret_is_masked_where_it_recurs_in_a_result_or_a_key(admin_client):
    @job(unique_key="for {password}")
    def leaky(password):
        return {"echo": f"it was {password}", "token": "fresh-token"}

    made = leaky.enqueue(SECRET)
    drain()
    html = admin_client.get(f"{ADMIN}job/{made.pk}/change/").text
    assert SECRET not in html and "fresh-token" not in html
    assert "it was ********" in html and "for ********" in html


def test_without_the_payload_permission_no_page_has_arguments_errors_or_logs(staff):
    pages = populate()
    names = ["dashboard", "jobs", "failed job", "schedules", "schedule", "events"]
    for client in (staff(*VIEWER), staff(*VIEWER, "change_schedule", "enqueue_job")):
        for name, html in render(client, {name: pages[name] for name in names}).items():
            assert not re.search(r"\bann\b|refused|Traceback|Logging in|api_key", html), name
        assert client.get(ADMIN + pages["job logs"]).status_code == 403


def test_pages_render_when_a_function_is_gone_and_a_row_is_broken(admin_client):
    pages = populate()
    del registry.definitions[jobs.log_in.name]
    PublishedJob.objects.all().delete()
    Schedule.objects.update(cron="nonsense", time_zone="Mars/Olympus", args={"not": "a list"}, retry_delay="?")
    before = Job.objects.count()
    assert jobs.log_in.name in render(admin_client, pages)["schedule"]
    assert Job.objects.count() == before


def test_what_users_wrote_stays_text(admin_client):
    pages, markup = populate(), "<img src=x>"
    table(Job, "default").update(name=markup, lane=markup, error=markup, kwargs={markup: markup})
    table(Schedule, "default").update(name=markup, quarantine=markup)
    Log.objects.update(message=markup)
    shown = render(admin_client, pages)
    assert [name for name, html in shown.items() if markup in html] == []
    assert all("&lt;img" in shown[name] for name in ("dashboard", "jobs", "failed job", "schedule", "job logs"))


def test_a_custom_site_links_only_to_itself(admin_client, settings):
    settings.ROOT_URLCONF = "tests.admin.custom_site"
    assert "Throughput" in render(admin_client, populate(), "/ops/jobmaster/")["dashboard"]


def test_a_cluster_in_another_database_has_its_own_lists(admin_client, configure):
    configure(CLUSTERS={"far": {"DATABASE": "other"}})
    shown = render(admin_client, populate("far"))
    assert "jobs.log_in" in shown["jobs"] and "nightly 0" in shown["schedules"] and "Logging in" in shown["job logs"]
    assert "jobs.log_in" not in admin_client.get(f"{ADMIN}job/").text
    assert admin_client.get(f"{ADMIN}job/?cluster=nowhere").status_code == 404


@pytest.mark.direct
@pytest.mark.django_db(transaction=True, databases="__all__")
def test_pages_say_when_a_clusters_database_is_down(admin_client, staff, configure):
    configure(CLUSTERS={"default": {}, "far": {"DATABASE": "other"}})
    pages = populate("far") | {"cluster": "cluster/far/change/"}
    names = ["dashboard", "jobs", "schedules", "workers", "events", "job logs", "failed job", "clusters", "cluster"]
    Cluster.objects.create(name="far", migrate_to="default")
    with unreachable("other"):
        shown = render(admin_client, {name: pages[name] for name in names})
        assert [name for name, html in shown.items() if "&#x27;other&#x27; cannot be read" not in html] == []
        assert 'href="?cluster=default"' in shown["jobs"] and "cannot be read: " in shown["jobs"]
        assert "cannot be read." in staff("view_worker").get(ADMIN + pages["workers"]).text
        assert "cannot be read" not in admin_client.get(f"{ADMIN}job/").text


@pytest.mark.parametrize("source", ["arguments", "receiver"])
def test_a_quarantines_cause_quotes_a_payload_only_to_those_who_may_see_it(admin_client, staff, source):
    def refuse(metadata, **kwargs):
        raise LookupError(f"no tenant for {metadata}")

    metadata = {"tenant": "acme-corp", "token": SECRET}
    schedule = Schedule.objects.create(name="broken", job_name=jobs.echo.name, every="1h", metadata=metadata)
    Schedule.objects.update(next_run_at=ago(seconds=1), kwargs={"acme-corp": 1} if source == "arguments" else {})
    if source == "receiver":
        before_enqueue.connect(refuse)
    try:
        firing.fire_due(clusters.get())
    finally:
        before_enqueue.disconnect(refuse)
    paths = ["", "schedule/", "log/", f"schedule/{schedule.pk}/change/"]
    pages = {path: ADMIN + path for path in paths} | {"health": "/jobmaster/health"}
    for name, html in render(staff(*VIEWER), pages, "").items():
        assert "quarantined" in html and "acme-corp" not in html, name
    cause = re.search("It cannot fire: ([^<]*)", admin_client.get(ADMIN + paths[-1]).text)[1]
    assert "acme-corp" in cause and SECRET not in cause


def test_a_blocked_job_says_what_it_waits_for_and_links_both_ways(admin_client):
    def page(job):
        return admin_client.get(f"{ADMIN}job/{job.pk}/change/").text

    parent = jobs.echo.enqueue()
    child = jobs.nothing.using(depends_on=[parent]).enqueue()
    assert "waits for its dependencies" in page(child) and f"job/{parent.pk}/change/" in page(child)
    assert "Dependants" in page(parent) and f"job/{child.pk}/change/" in page(parent)

    limited = jobs.nothing.using(concurrency_limit=1, concurrency_key="printer")
    holder = forced(limited.enqueue(), status="running")
    html = page(forced(limited.enqueue(), status="blocked", blocked_on="concurrency", blocked_key="printer"))
    assert "room under its concurrency limit" in html and "printer" in html and f"job/{holder.pk}/change/" in html


@pytest.mark.parametrize(
    "query", ["status=nonsense", "cursor=x", "schedule=1", "q=%00", "priority=9", "level=x&period=y"]
)
def test_a_mangled_address_breaks_no_list(admin_client, query):
    render(admin_client, {path: f"{path}?{query}" for path in ("", "job/", "schedule/", "log/")})


QUERIES = {
    "dashboard": 35,
    "jobs": 15,
    "schedules": 5,
    "workers": 13,
    "events": 5,
    "job logs": 5,
    "failed job": 13,
    "blocked job": 16,
    "errors": 8,
    "limits": 11,
    "search": 10,
    "job history": 4,
    "enqueue": 4,
    "schedule": 26,
    "add schedule": 6,
    "delete schedule": 6,
    "backfill": 4,
    "clusters": 5,
    "cluster": 5,
    "purge": 9,
    "health": 12,
    "metrics": 29,
}


@pytest.mark.slow
@pytest.mark.postgresql
def test_queries_are_few_bounded_and_do_not_grow_with_the_rows(admin_client):
    def statements(path):
        with CaptureQueriesContext(connection) as captured:
            assert admin_client.get(path).status_code == 200
        return [query["sql"] for query in captured if query["sql"].startswith("SELECT") or "RECURSIVE" in query["sql"]]

    pages = {name: ADMIN + path for name, path in populate().items()}
    pages |= {"health": "/jobmaster/health", "metrics": "/jobmaster/metrics"}
    render(admin_client, pages, "")
    few = {name: len(statements(path)) for name, path in pages.items()}
    for number in range(1, 4):
        populate(number=number)
    finished(120)
    many = {name: statements(path) for name, path in pages.items()}
    assert few == {name: len(sql) for name, sql in many.items()} == QUERIES

    on_jobs = [(name, sql) for name, run in many.items() for sql in run if 'FROM "jobmaster_job"' in sql]
    is_bounded = re.compile(r"""LIMIT \d+|"status" IN \('claimed', 'running'\)|"id" IN \(""").search
    # These two group the rows up to one that they have found with a LIMIT.
    unbounded = [(name, "GROUP BY" in sql) for name, sql in on_jobs if "DISTINCT" in sql or not is_bounded(sql)]
    assert set(unbounded) == {("errors", True), ("limits", True)}
    with_payload = {
        name for name, sql in on_jobs if re.search(r'"jobmaster_job"\."(args|kwargs|metadata|result)"', sql)
    }
    assert with_payload == {"jobs", "search", "errors", "failed job", "blocked job", "job history"}


@pytest.mark.postgresql
def test_a_purges_count_looks_no_further_than_a_jobs_first_unfinished_dependant(admin_client):
    parent = jobs.nothing.enqueue()
    jobs.nothing.using(depends_on=[parent]).enqueue_many([()] * 200)
    forced(parent, status="failed", finished_at=ago(days=1))
    with CaptureQueriesContext(connection) as captured:
        assert (
            "1 more job is kept" in admin_client.get(f"{ADMIN}cluster/default/purge-older/?age=0s&statuses=failed").text
        )
    with connection.cursor() as cursor:
        cursor.execute(next(one["sql"] for one in captured if one["sql"].startswith("SET LOCAL enable")))
        (search,) = (one["sql"] for one in captured if "dependency" in one["sql"] and "jobmaster_job" in one["sql"])
        cursor.execute(f"EXPLAIN ANALYZE {search}")
        plan = [line for (line,) in cursor]
    assert [line.rpartition("loops=")[2] for line in plan if " on jobmaster_job " in line] == ["1)"], plan
