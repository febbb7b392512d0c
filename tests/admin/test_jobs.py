from datetime import timedelta

import pytest
from django.db import connection

from jobmaster import Priority
from jobmaster.admin import job_walks
from jobmaster.models import Job
from jobmaster.queries import selection
from jobmaster.store.cluster import counted_jobs
from tests.admin.pages import ADMIN, form_data, said, say_yes
from tests.lab import jobs
from tests.monitoring.states import finished

pytestmark = pytest.mark.django_db
ACT = f"{ADMIN}job/act/"


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(selection, "BATCH", 10)
    monkeypatch.setattr(counted_jobs, "BATCH", 10)
    monkeypatch.setattr(job_walks, "STEP_SECONDS", 0)


def test_select_all_asks_then_goes_step_by_step_and_leaves_later_jobs_alone(admin_client, small_steps):
    finished(25)
    finished(3, definition=jobs.echo)
    url = f"{ACT}?status=failed&name={jobs.nothing.name}"
    page = admin_client.post(url, {"action": "retry", "everything": "on"})
    assert "Counting: 10 so far" in page.text
    while "Counting:" in page.text:
        page = admin_client.post(url, form_data(page))
    assert "Retry 25 jobs" in page.text and not Job.objects.filter(status="queued").exists()
    finished(2)
    page = say_yes(page)
    assert "10 of 25 so far" in page.text
    page = admin_client.post(url, form_data(page))
    assert "20 of 25 so far" in page.text
    assert said(admin_client.post(url, form_data(page), follow=True)) == "Retried 25 jobs."
    assert (Job.objects.filter(status="queued").count(), Job.objects.filter(status="failed").count()) == (25, 5)


@pytest.mark.django_db(transaction=True)
def test_under_atomic_requests_each_batch_is_still_committed_on_its_own(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(counted_jobs, "BATCH", 10)
    monkeypatch.setattr(job_walks, "STEP_SECONDS", 600)
    finished(25)
    updates = []

    def break_down_in_the_second_batch(execute, sql, *rest):
        updates.extend([sql] * ('"retries_used" = ' in sql))
        if len(updates) == 2:
            raise SystemError
        return execute(sql, *rest)

    with pytest.raises(SystemError), connection.execute_wrapper(break_down_in_the_second_batch):
        say_yes(admin_client.post(ACT, {"action": "retry", "everything": "on"}))
    assert Job.objects.filter(status="queued").count() == 10


def test_purge_selected_counts_asks_and_spares_the_unfinished(admin_client):
    ticked = [*finished(2), jobs.nothing.enqueue()]
    page = admin_client.post(ACT, {"action": "purge", "job": [job.pk for job in ticked]})
    assert "Purge 2 jobs" in page.text and Job.objects.count() == 3
    assert "1 of those ticked is passed over. Only a finished job" in page.text
    assert said(say_yes(page)) == "Deleted 2 jobs."
    assert Job.objects.get() == ticked[2]


def test_an_archive_offers_and_allows_nothing(admin_client, configure):
    configure(CLUSTERS={"old": {}})
    (job,) = finished(cluster="old")
    configure(CLUSTERS={"old": {"MODE": "archived"}})
    for path in ("job/?cluster=old", f"job/{job.pk}/change/"):
        assert 'name="action"' not in admin_client.get(ADMIN + path).text
    for action in ("retry", "purge"):
        data = {"action": action, "job": job.pk, "confirmed": "on"}
        assert "is archived" in said(admin_client.post(f"{ACT}?cluster=old", data, follow=True))
    assert Job.objects.get().status == "failed"


def test_an_action_returns_only_to_this_site(admin_client):
    (job,) = finished()
    response = admin_client.post(ACT, {"action": "retry", "job": job.pk, "next": "//elsewhere.invalid/"})
    assert response.url == f"{ADMIN}job/"


def test_searching_for_an_id_opens_the_job(admin_client):
    job = jobs.nothing.enqueue()
    assert admin_client.get(f"{ADMIN}job/", {"q": f" {job.pk} "}).url == f"{ADMIN}job/{job.pk}/change/"


def test_enqueueing_with_options(admin_client):
    data = {"name": jobs.echo.name, "kwargs": ' {"value": [1]} ', "run_after": "2h", "lane": "mail", "priority": "5"}
    admin_client.post(f"{ADMIN}job/add/", data)
    job = Job.objects.get()
    assert (job.kwargs, job.lane, job.priority) == ({"value": [1]}, "mail", Priority.CRITICAL)
    assert job.run_after - job.created_at == timedelta(hours=2)


def test_a_typed_tag_or_key_is_no_template(admin_client):
    data = {"name": jobs.echo.name, "args": "[5]", "expires": "1h", "tags": "a\n{value}", "idempotency_key": "{value}"}
    for _ in range(2):
        admin_client.post(f"{ADMIN}job/add/", data)
    job = Job.objects.get()
    assert (job.tags, job.idempotency_key) == (["a", "{value}"], "{value}")
    assert job.expires_at - job.created_at == timedelta(hours=1)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"name": "os.system"}, "Select a valid choice"),
        ({"args": "[1, 2]"}, "do not fit"),
        ({"args": "[1"}, "valid JSON"),
        ({"args": '{"a": 1}'}, "Enter JSON such as"),
        ({"args": "[NaN]"}, "NaN"),
        ({"args": "[" * 60 + "]" * 60}, "nested more than"),
        ({"args": "[" * 500_000}, "nested more than"),
        ({"run_after": "soon"}, "is not a duration"),
    ],
)
def test_a_bad_request_to_enqueue_is_explained(admin_client, data, complaint):
    page = admin_client.post(f"{ADMIN}job/add/", {"name": jobs.echo.name} | data)
    assert complaint in str(page.context["form"].errors) and not Job.objects.exists()
