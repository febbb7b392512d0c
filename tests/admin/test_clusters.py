from datetime import timedelta

import pytest

from jobmaster.admin import cluster_purges
from jobmaster.coordinator.loop import run_once
from jobmaster.models import Cluster, Job
from jobmaster.store.cluster import clusters
from jobmaster.store.upkeep import purge_jobs
from tests.admin.pages import ADMIN, form_data, said, say_yes
from tests.lab import jobs
from tests.monitoring.states import ago, finished

pytestmark = pytest.mark.django_db
DEFAULT = f"{ADMIN}cluster/default/"


def edit(client, name="default", **changes):
    url = f"{ADMIN}cluster/{name}/change/"
    return client.post(url, form_data(client.get(url)) | changes)


def test_a_key_in_the_settings_is_shown_but_neither_edited_nor_copied(admin_client, configure):
    configure(CLUSTERS={"default": {"DEFAULT_TIMEOUT": "7m"}})
    assert "7m <span" in admin_client.get(f"{DEFAULT}change/").text
    edit(admin_client, default_timeout="9m", default_max_retries=8, disabled_priorities=["very_low"])
    row = Cluster.objects.get()
    assert (row.default_timeout, row.default_max_retries, row.disabled_priorities) == (
        timedelta(minutes=1),
        8,
        ["very_low"],
    )


def test_retention_and_migration_need_the_purge_permission(staff):
    Cluster.objects.create(name="new")
    changes = {"retention_ttl": "1d", "migrate_to": "new", "default_max_retries": 8}
    edit(staff("change_cluster"), **changes)
    assert (clusters.get().retention_ttl, clusters.get().migrate_to, clusters.get().default_max_retries) == (
        None,
        None,
        8,
    )
    edit(staff("change_cluster", "purge_job"), **changes)
    assert (clusters.get().retention_ttl, clusters.get().mode) == (timedelta(days=1), "migrating")


def test_a_migration_shows_its_progress_and_can_be_called_off(admin_client):
    Cluster.objects.create(name="new")
    jobs.nothing.enqueue()
    edit(admin_client, migrate_to="new")
    assert "to new: 1 jobs and 0 schedules left" in admin_client.get(f"{ADMIN}cluster/").text
    assert "Jobs draining here</dt><dd>1" in admin_client.get(f"{DEFAULT}change/").text
    edit(admin_client, migrate_to="")
    assert clusters.get().mode == "active"


def test_unfinished_work_blocks_archiving_and_deleting(admin_client):
    add = f"{ADMIN}cluster/add/"
    admin_client.post(add, form_data(admin_client.get(add)) | {"name": "extra"})
    jobs.nothing.using(cluster="extra").enqueue()
    assert "still has unfinished jobs" in edit(admin_client, "extra", mode="archived").text
    assert "still has jobs" in admin_client.post(f"{ADMIN}cluster/extra/delete/", {"post": "yes"}).text
    in_bulk = {"action": "delete_selected", "_selected_action": "extra", "post": "yes"}
    assert "still has jobs" in admin_client.post(f"{ADMIN}cluster/", in_bulk).text
    assert clusters.get("extra").mode == "active"


def test_purge_expired_is_an_action_that_counts_and_asks(admin_client, configure):
    action = {"action": "purge_expired", "_selected_action": "default"}
    assert "no retention TTL" in said(admin_client.post(f"{ADMIN}cluster/", action, follow=True))
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1d"}})
    finished(2, at=ago(days=2))
    kept = finished(at=ago(hours=2))
    page = admin_client.post(f"{ADMIN}cluster/", action, follow=True)
    assert "Purge 2 jobs" in page.text and Job.objects.count() == 3
    say_yes(page)
    assert list(Job.objects.all()) == kept


def test_a_purge_takes_only_what_was_counted(admin_client):
    url = f"{DEFAULT}purge-older/?age=0s&statuses=succeeded"
    finished(2, "succeeded", ago(hours=1))
    page = admin_client.get(url)
    kept = finished(1, "failed", ago(hours=1)) + finished(1, "succeeded")
    say_yes(page)
    assert list(Job.objects.order_by("pk")) == kept


def test_a_large_purge_is_handed_to_the_coordinator_and_shows_its_progress(admin_client, monkeypatch):
    monkeypatch.setattr(cluster_purges, "PURGED_IN_A_REQUEST", 5)
    finished(6, at=ago(days=2))
    page = say_yes(admin_client.get(f"{DEFAULT}purge-older/?age=1d&statuses=failed"))
    assert "0 of 6 deleted" in page.text and Job.objects.count() == 6
    assert run_once(clusters.get()) == []
    assert "6 of 6 deleted" in admin_client.get(f"{DEFAULT}change/").text and not Job.objects.exists()


def test_a_purge_too_large_to_count_in_a_request_is_counted_by_the_coordinators(admin_client, monkeypatch):
    monkeypatch.setattr(cluster_purges, "PURGED_IN_A_REQUEST", 2)
    monkeypatch.setattr(purge_jobs, "_COUNTED_AT_ONCE", 3)
    for count, days in ((2, 5), (4, 4), (1, 3), (1, 2)):
        finished(count, at=ago(days=days))
    finished(3, "succeeded", ago(days=2))
    asked = admin_client.get(f"{DEFAULT}purge-older/?age=1d&statuses=failed&statuses=succeeded")
    page = say_yes(asked, statuses=["failed", "succeeded"])
    assert "not been counted yet" in page.text and " of 0 deleted" not in page.text
    # One is still counting when the other has counted, and has begun to purge.
    slow, quick = (purge_jobs.carry_out_requests(clusters.get()) for _ in range(2))
    assert next(slow) == 0
    removed = next(filter(None, quick))
    assert f"{removed} of 11 deleted" in admin_client.get(f"{DEFAULT}change/").text
    assert removed + sum(slow) == 11
    assert "11 of 11 deleted" in admin_client.get(f"{DEFAULT}change/").text
