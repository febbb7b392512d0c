import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.db import transaction
from django.test import Client

from jobmaster.models import Cluster, Job, Lane, Schedule, Worker
from tests.admin.conftest import VIEWER
from tests.admin.pages import ADMIN, answer, populate
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced, live_worker

pytestmark = pytest.mark.django_db


def changes():
    """Each change: the permission that it needs, its path and its data."""
    (failed,) = finished(at=ago(days=1))
    held = jobs.nothing.using(run_after="1d").enqueue()
    claimed = forced(jobs.nothing.enqueue(), status="claimed", claim=held.pk, worker_id=held.pk)
    schedule = Schedule.objects.create(name="hourly", job_name=jobs.nothing.name, cron="@hourly")
    new = {"name": "new", "job_name": jobs.nothing.name, "every": "1h", "status": "active"}
    new |= {"misfire": "latest", "overlap": "skip"}
    Cluster.objects.update(retention_ttl="1h")

    def act(permission, action, job):
        return permission, "job/act/", {"action": action, "job": job.pk, "confirmed": "on"}

    return {
        "retry": act("operate_job", "retry", failed),
        "cancel": act("operate_job", "cancel", held),
        "run now": act("operate_job", "run_now", held),
        "release": act("operate_job", "release", claimed),
        "purge selected": act("purge_job", "purge", failed),
        "cancel all": ("operate_job", "job/act/", {"action": "cancel", "everything": "on", "confirmed": "on"}),
        "enqueue": ("enqueue_job", "job/add/", {"name": jobs.nothing.name}),
        "pause a lane": ("operate_job", "job/lanes/", {"lane": "default", "pause": ""}),
        "stop a worker": ("change_worker", "worker/stop/", {"worker": live_worker().pk, "confirmed": ""}),
        "add a schedule": ("add_schedule", "schedule/add/", new),
        "choose its job": ("enqueue_job", "schedule/add/", new),
        "edit a schedule": ("change_schedule", f"schedule/{schedule.pk}/change/", new),
        "delete a schedule": ("delete_schedule", f"schedule/{schedule.pk}/delete/", {"post": "yes"}),
        "pause": ("change_schedule", "schedule/act/", {"action": "pause", "schedule": schedule.pk}),
        "trigger": ("change_schedule", "schedule/act/", {"action": "trigger", "schedule": schedule.pk}),
        "backfill": (
            "change_schedule",
            f"schedule/{schedule.pk}/backfill/",
            {"start": "2020-01-01", "end": "2020-01-01"},
        ),
        "purge expired": ("purge_job", "cluster/default/purge-expired/", {}),
        "purge older": ("purge_job", "cluster/default/purge-older/", {"age": "1h", "statuses": "failed"}),
    }


def state():
    return [list(model.objects.order_by("pk").values()) for model in (Job, Schedule, Lane, Worker)]


def test_each_change_needs_its_permission_and_is_in_the_history(staff):
    every = set(Permission.objects.filter(content_type__app_label="jobmaster").values_list("codename", flat=True))
    permitted = staff(*every)
    for name, (permission, path, data) in changes().items():
        before = state()
        assert staff(*every - {permission, "retry_job"}).post(ADMIN + path, data).status_code == 403, name
        permitted.get(ADMIN + path, data)
        assert state() == before, name
        with transaction.atomic():
            if (response := permitted.post(ADMIN + path, data)).status_code == 200:
                assert state() == before, name
                response = permitted.post(*answer(response))
            assert response.status_code == 302, name
            assert state() != before and LogEntry.objects.count() == 1, name
            transaction.set_rollback(True)


def test_a_change_needs_a_csrf_token(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert {client.post(ADMIN + path, data).status_code for _, path, data in changes().values()} == {403}


def test_staff_without_permissions_and_strangers_see_nothing(staff, client):
    pages, nobody = populate(), staff()
    assert {nobody.get(ADMIN + path).status_code for path in pages.values()} == {403, 404}
    assert all("/admin/login/" in client.get(ADMIN + path).url for path in pages.values())


def test_the_dashboard_needs_view_job(staff):
    assert "Throughput" in staff(*VIEWER).get(ADMIN).text
    html = staff("view_schedule").get(ADMIN).text
    assert "Throughput" not in html and f"{ADMIN}schedule/" in html
