"""Nothing on a cluster's or a worker's page removes or stops more than it has said."""

import re
from datetime import timedelta
from io import StringIO
from urllib.parse import urljoin

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from jobmaster import job
from jobmaster.admin import cluster_purges
from jobmaster.coordinator.loop import run_once
from jobmaster.models import Cluster, Job, Worker
from jobmaster.monitoring import health
from jobmaster.store.cluster import clusters
from tests.admin.pages import ADMIN, answer, form_data, said, say_yes
from tests.admin.test_clusters import DEFAULT, edit
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced, live_worker
from tests.support.outages import unreachable

pytestmark = pytest.mark.django_db
OLDER = f"{DEFAULT}purge-older/"


def errors_of(response):
    return {name: errors[0] for name, errors in response.context["adminform"].form.errors.items()}


def archive_to(name):
    Cluster.objects.get_or_create(name="attic", defaults={"mode": "archived"})
    Cluster.objects.filter(name="default").update(archive_to=name)


def test_a_purge_whose_form_was_changed_after_the_count_asks_again(admin_client):
    finished(2, "failed", ago(days=30))
    finished(3, "succeeded", ago(days=10))
    finished(1, "succeeded", ago(days=30))
    page = admin_client.get(OLDER, {"age": "7d", "statuses": ["succeeded", "failed"]})
    assert "Purge 6 jobs in default?" in page.text
    page = say_yes(page, age="20d", statuses="succeeded")
    assert "Purge 1 job in default?" in page.text and Job.objects.count() == 6
    assert said(say_yes(page)) == "Deleted 1 job." and Job.objects.count() == 5


def test_a_purge_counts_no_kept_job_and_asks_again_if_it_would_take_more(admin_client):
    needed = jobs.nothing.enqueue()
    dependant = jobs.nothing.using(depends_on=[needed]).enqueue()
    forced(needed, status="failed", finished_at=ago(days=2))
    finished(at=ago(days=2))
    page = admin_client.get(OLDER, {"age": "1d", "statuses": "failed"})
    assert "Purge 1 job in" in page.text and "1 more job is kept" in page.text
    dependant.cancel()
    assert "Purge 2 jobs in" in say_yes(page).text and Job.objects.count() == 3


@pytest.mark.parametrize("is_large", [False, True])
def test_a_purge_that_promised_to_archive_deletes_nothing(admin_client, monkeypatch, is_large):
    monkeypatch.setattr(cluster_purges, "PURGED_IN_A_REQUEST", 1 if is_large else 10)
    archive_to("attic")
    finished(2, at=ago(days=2))
    page = admin_client.get(OLDER, {"age": "1d", "statuses": "failed"})
    assert "moved to the archive attic" in page.text
    if is_large:
        assert "0 of 2 moved to attic" in say_yes(page).text
    archive_to(None)
    run_once(clusters.get())
    after = admin_client.get(f"{DEFAULT}change/") if is_large else say_yes(page)
    assert ("so the rest were left" if is_large else "They will be deleted") in after.text
    assert Job.objects.count() == 2


def test_a_shorter_retention_shows_its_count_and_asks(admin_client):
    finished(3, at=ago(days=2))
    assert edit(admin_client, retention_ttl="30d").status_code == 302
    page = edit(admin_client, retention_ttl="1d", disabled_priorities=["very_low"])
    assert "Save, and remove 3 jobs from default now?" in page.text and "will be deleted" in page.text
    assert clusters.get().retention_ttl == timedelta(days=30)
    assert say_yes(page, retention_ttl="1h").context["is_asked_again"]
    say_yes(page)
    assert (clusters.get().retention_ttl, len(clusters.get().disabled_priorities)) == (timedelta(days=1), 1)


def test_taking_the_archive_away_asks(admin_client):
    archive_to("attic")
    Cluster.objects.filter(name="default").update(retention_ttl="30d")
    assert "Each job will be deleted 30d after it ends" in edit(admin_client, archive_to="").text
    assert clusters.get().archive_to == "attic"


@pytest.mark.parametrize(
    ("text", "cause"), [("12m", "minutes or months"), (" 900 ", "has no unit"), ("-5d", "negative")]
)
def test_an_age_that_could_be_misread_is_refused_everywhere(admin_client, text, cause):
    finished(at=ago(days=1))
    assert cause in errors_of(edit(admin_client, retention_ttl=text))["retention_ttl"]
    assert cause in admin_client.get(OLDER, {"age": text, "statuses": "failed"}).context["form"].errors["age"][0]
    with pytest.raises(ValidationError, match=cause):
        Cluster.objects.update(retention_ttl=text)
    with pytest.raises(CommandError, match=cause):
        call_command("jobmaster", "purge", f"--older-than={text}", "--yes", stdout=StringIO())
    assert Job.objects.exists() and clusters.get().retention_ttl is None


def test_an_untouched_form_keeps_each_duration_as_it_is(admin_client):
    Cluster.objects.update(retention_ttl="12min", default_timeout=timedelta(seconds=1, microseconds=250))
    before = Cluster.objects.values().get()
    assert edit(admin_client).status_code == 302 and Cluster.objects.values().get() == before


def test_a_cluster_that_still_gets_work_cannot_be_archived_or_deleted(admin_client):
    assert "It is the default cluster" in errors_of(edit(admin_client, mode="archived"))["mode"]
    named = Cluster.objects.create(name="eu")
    job(name="in eu", cluster="eu")(lambda: None)
    with pytest.raises(ValidationError, match="The job in eu names this cluster"):
        Cluster.objects.filter(name="eu").update(mode="archived")
    with pytest.raises(ValidationError, match="The job in eu names this cluster"):
        named.delete()


def test_health_tells_of_a_default_cluster_that_the_settings_archive(configure):
    configure(CLUSTERS={"default": {"MODE": "archived"}})
    assert [problem["code"] for problem in health.check()["problems"]] == ["default_is_archived"]


def test_each_wrong_field_of_a_cluster_has_its_own_error(admin_client):
    wrong = {"migrate_to": "nowhere", "archive_to": "nowhere", "time_zone": "Mars", "default_timeout": "-5s"}
    errors = errors_of(edit(admin_client, **wrong))
    assert errors.keys() == wrong.keys() and errors["default_timeout"] == "'-5s' is negative"


@pytest.mark.parametrize("name", ["..", ".", "a/../b", "_2E"])
def test_a_cluster_whose_name_looks_like_a_path_has_all_its_pages(admin_client, name):
    def follow(page, link):
        """As a browser resolves it."""
        return admin_client.get(urljoin(page.wsgi_request.path, re.search(link, page.text)[1]))

    Cluster.objects.create(name=name)
    page = follow(admin_client.get(f"{ADMIN}cluster/"), rf'href="([^"]*)">{re.escape(name)}</a>')
    assert page.context["original"].name == name
    assert follow(page, r'href="([^"]*/purge-older/)"').context["cluster"].name == name
    for tail in ("history", "delete"):
        assert follow(page, rf'href="([^"]*/{tail}/)"').context["object"].name == name


def test_a_finished_migration_says_what_comes_next(admin_client):
    Cluster.objects.create(name="new")
    edit(admin_client, migrate_to="new")
    assert "point <code>DEFAULT_CLUSTER</code>" in admin_client.get(f"{DEFAULT}change/").text


@pytest.mark.direct
@pytest.mark.django_db(transaction=True, databases="__all__")
@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_purge_or_a_save_says_that_another_database_is_down(
    admin_client, configure, monkeypatch, settings, is_atomic
):
    configure(CLUSTERS={"default": {}, "far": {"DATABASE": "other"}})
    Cluster.objects.create(name="far")
    finished(at=ago(days=2))
    far = f"{ADMIN}cluster/far/change/"
    posts = [answer(admin_client.get(OLDER, {"age": "1d", "statuses": "failed"}))]
    posts += [(far, form_data(admin_client.get(far)) | {"mode": "archived"})]
    monkeypatch.setitem(settings.DATABASES["other"], "ATOMIC_REQUESTS", is_atomic)
    with unreachable("other"):
        for page in (admin_client.post(*post) for post in posts):
            assert page.status_code == 503 and "&#x27;other&#x27; cannot be read" in page.text
        assert edit(admin_client, default_max_retries=8).status_code == 302
    assert Job.objects.exists() and not clusters.get("far").is_archived


def test_stopping_says_what_is_cut_off_and_asks_again_once_the_worker_is_the_last(admin_client):
    first, second = live_worker(), live_worker()
    page = admin_client.post(f"{ADMIN}worker/stop/", {"worker": first.pk})
    assert "SHUTDOWN_TIMEOUT (" in page.text and "last worker" not in page.text
    second.stop()
    page = say_yes(page)
    assert "This is the last worker of default" in page.text and not Worker.objects.get(pk=first.pk).stop_requested
    assert said(say_yes(page)) == f"Asked {first} to stop."


def test_adding_the_row_of_a_cluster_that_has_jobs_asks_before_its_retention_removes_them(admin_client, configure):
    configure(CLUSTERS={"default": {}, "late": {}})
    finished(2, at=ago(days=3), cluster="late")
    url = f"{ADMIN}cluster/add/"
    page = admin_client.post(url, form_data(admin_client.get(url)) | {"name": "late", "retention_ttl": "1d"})
    assert "Save, and remove 2 jobs from late now?" in page.text and not Cluster.objects.filter(name="late").exists()
    say_yes(page)
    assert Cluster.objects.get(name="late").retention_ttl == timedelta(days=1)
