from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

import jobmaster
from jobmaster.exceptions import InvalidSchedule, InvalidTransition
from jobmaster.models import Agent, Cluster, Job, Schedule, Worker
from jobmaster.store.agents import registrations
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab.jobs import echo
from tests.store.rows import DAY, hourly

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("method", ["save", "save_base"])
def test_a_stale_schedule_undoes_no_pause_or_retiming(method):
    stale, other = hourly(), Schedule.objects.get()
    other.every, other.metadata = "2h", {"a": 1}
    other.save()
    other.pause()
    stale.metadata["b"] = 2
    getattr(stale, method)()
    for one in (stale, Schedule.objects.get()):
        assert (one.status, one.every, one.metadata, one.next_run_at) == ("paused", "2h", {"a": 1, "b": 2}, None)
    stale.resume()
    other.lane = "mail"
    other.save()
    assert Schedule.objects.values_list("status", "lane").get() == ("active", "mail")


def test_a_field_that_is_named_is_written_and_other_changes_wait():
    stale = hourly()
    Schedule.objects.get().pause()
    stale.lane = "mail"
    stale.save(update_fields=["status"])
    assert Schedule.objects.values_list("status", "lane").get() == ("active", "")
    stale.save()
    assert Schedule.objects.update_or_create({"every": "3h"}, name="hourly")[0].lane == "mail"


def test_what_the_store_keeps_of_a_schedule_is_refused():
    schedule = hourly()
    for name, value in {"move_id": uuid4(), "from_code": True, "cursor_timing": "x", "cluster": "another"}.items():
        with pytest.raises(InvalidSchedule, match=name):
            Schedule.objects.update(**{name: value})
    schedule.next_run_at += DAY
    with pytest.raises(InvalidSchedule, match=r"next_run_at.*trigger\(\)"):
        schedule.save()
    table(Schedule, "default").update(move_id=uuid4())
    for attempt in (lambda: Schedule.objects.update(status="paused"), schedule.delete, Schedule.objects.all().delete):
        with pytest.raises(InvalidTransition, match="being moved"):
            attempt()


def test_code_keeps_its_definition_and_a_copy_is_not_codes():
    jobmaster.schedule(every="1h")(jobmaster.job(name="declared")(lambda: None))
    drain()
    with pytest.raises(InvalidSchedule, match="declared in code"):
        Schedule.objects.update(every="2h")
    Schedule.objects.update(status="retired")
    copy = Schedule.objects.get(retired_at__isnull=False)
    copy.pk, copy.name = None, "copy"
    Schedule.objects.bulk_create([copy])
    assert dict(Schedule.objects.values_list("name", "from_code")) == {"declared": True, "copy": False}


@pytest.mark.parametrize("stale", [lambda: Cluster.objects.get(name="eu"), lambda: Cluster(name="eu")])
def test_a_stale_cluster_clears_nobodys_archive(stale):
    Cluster.objects.bulk_create([Cluster(name="attic", mode="archived"), Cluster(name="eu")])
    stale = stale()
    Cluster.objects.filter(name="eu").update(archive_to="attic")
    stale.retention_ttl = "1d"
    stale.save()
    assert (clusters.get("eu").archive_to, clusters.get("eu").retention_ttl) == ("attic", DAY)


def test_a_clusters_rules_hold_for_querysets():
    stale = Cluster.objects.create(name="eu")
    job, rows = echo.using(cluster="eu").enqueue(), Cluster.objects.filter(name="eu")
    for attempt in (
        lambda: rows.update(mode="archived"),
        lambda: rows.update(name="renamed"),
        lambda: rows.bulk_update([Cluster(name="eu", migrate_to="nowhere")], ["migrate_to"]),
        lambda: rows.bulk_create([Cluster(name="new", retention_ttl="1s")]),
        rows.delete,
    ):
        with pytest.raises(ValidationError):
            attempt()
    job.delete()
    assert Cluster.objects.all().delete()[0] == 2
    with pytest.raises(ValidationError, match="deleted"):
        stale.save()


def test_only_its_process_writes_a_workers_row():
    now = timezone.now()
    stale = Worker.objects.create(cluster="default", pid=1, started_at=now, heartbeat_at=now, lease_until=now + DAY)
    Worker.objects.get().stop()
    stale.save()
    assert Worker.objects.get().stop_requested
    echo.enqueue()
    table(Job, "default").update(status="running", worker_id=stale.pk)
    stale.lease_until = now
    for attempt in (stale.save, stale.delete, Worker.objects.all().delete, lambda: Worker.objects.update(pid=2)):
        with pytest.raises(InvalidTransition, match=r"stop\(\)"):
            attempt()
    table(Worker, "default").update(lease_until=now - DAY)
    assert Worker.objects.all().delete()[0] == 1


def test_a_stale_agent_brings_back_neither_its_secret_nor_itself():
    stale = registrations.register("shop", "old secret", version="1")
    table(Agent, "default").update(secret_hash="new secret")
    stale.save()
    with pytest.raises(InvalidTransition):
        Agent.objects.update(secret_hash="old secret")
    assert Agent.objects.get().secret_hash == "new secret"
    Agent.objects.all().delete()
    stale.save()
    assert not Agent.objects.exists()
