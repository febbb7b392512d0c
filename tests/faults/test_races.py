"""Races that the storm brought out, forced one step at a time."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import connection

from jobmaster import Priority
from jobmaster.models import Cluster, Job, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import claim, recover
from jobmaster.store.schedules import firing
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take
from tests.store.rows import both_databases
from tests.support.waiting import wait_for


def test_a_newcomer_does_not_send_the_admitted_job_back_into_line(transactional_db):
    """Otherwise a steady stream of newcomers keeps the line from moving."""
    limited = jobs.echo.using(concurrency_limit=1)
    _, second, _ = limited.enqueue_many([()] * 3)
    succeed(take())
    newcomers = limited.enqueue_many([()] * 2)
    (admitted,) = take()
    assert Job.objects.filter(pk__in=newcomers, status="blocked").count() == 2
    assert admitted.job.id == str(second)


def test_an_occurrence_that_may_have_begun_unrecorded_is_not_superseded(transactional_db):
    """It would be shown as skipped before it started, and be left half done."""
    cluster, vanished = clusters.get(), claim.Claimant(uuid4(), frozenset([jobs.echo.name]))
    Schedule.objects.create(name="hourly", job_name=jobs.echo.name, every="1h", overlap="allow")
    try:
        for hours in (1, 2):
            clock.set_ahead(timedelta(hours=hours, seconds=1), lambda: True)
            firing.fire_due(cluster)
            claim.claim(cluster, vanished, "cron", {Priority.MEDIUM: 9}, {})
            recover.recover(cluster)
    finally:
        clock.set_ahead(timedelta(0), lambda: False)
    assert list(Job.objects.values_list("status", flat=True)) == ["queued", "queued"]


@both_databases
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_process_that_has_lost_a_connection_still_notices_a_migration_soon(configure):
    """Otherwise it goes on queueing at the source the jobs of a key that has passed to the target."""
    configure(CLUSTERS={"default": {}, "new": {"DATABASE": "other"}})
    table(Cluster, "default").bulk_create([Cluster(name="default")], ignore_conflicts=True)
    assert not clusters.get().is_migrating
    table(Cluster, "default").filter(name="default").update(migrate_to="new")
    connection.connection.close()
    wait_for(lambda: clusters.get().is_migrating, patience=15)
