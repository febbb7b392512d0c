"""Tasks beside a migration to a cluster in another database."""

from datetime import timedelta

import pytest
from celery import chord

from jobmaster.exceptions import InvalidTransition
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.moves import protocol
from jobmaster.store.upkeep import purge_jobs
from jobmaster.testing import drain
from tests.lab.on_celery import tasks
from tests.store.rows import both_databases, coordinate

pytestmark = [both_databases, pytest.mark.usefixtures("app")]


@pytest.fixture(autouse=True)
def two_clusters(configure):
    configure(CLUSTERS={"default": {}, "new": {"DATABASE": "other"}})


def test_a_canvas_goes_on_in_the_new_cluster(configure):
    later = tasks.add.s(2, 2).set(countdown=86_400)
    last = (chord([tasks.add.s(1, 1), later], tasks.total.s()) | tasks.add.s(1)).delay()
    revoked = tasks.echo.apply_async(countdown=86_400)
    drain()
    configure(CLUSTERS={"default": {"MIGRATE_TO": "new"}})
    coordinate()
    assert table(Job, "other").count() == 2
    revoked.revoke()
    drain(advance="2d")
    assert (last.result, revoked.state) == (7, "REVOKED")


def test_a_task_that_is_being_moved_is_not_said_to_be_revoked(ledger):
    result = tasks.echo.delay()
    source = clusters.get()
    with atomic("default"):
        move = protocol.freeze(Job, source, clusters.get("new"), [Job.objects.get().pk])
    with pytest.raises(InvalidTransition, match="being moved"):
        result.revoke()
    assert result.state == "PENDING"
    protocol.finish(source, move)
    result.revoke()
    drain()
    assert (result.state, ledger.labels("echo")) == ("REVOKED", [])


def test_what_follows_is_in_its_database_before_the_result_is_committed(monkeypatch):
    def die(*args):
        raise SystemExit

    (tasks.add.s(1, 1) | tasks.echo.s().set(jobmaster={"cluster": "new"})).delay()
    monkeypatch.setattr("jobmaster.integrations.celery.publishing.note_uncommitted", die)
    with pytest.raises(SystemExit):
        drain()
    assert [job.name for job in table(Job, "other")] == [tasks.echo.name]


@pytest.mark.parametrize("database", ["default", "other"])
def test_an_archived_task_keeps_its_message_and_its_cancellation_is_still_told(configure, ledger, database):
    configure(CLUSTERS={"default": {"ARCHIVE_TO": "attic"}, "attic": {"MODE": "archived", "DATABASE": database}})
    done = tasks.echo.delay("x" * 100_000)
    drain()
    cancelled = tasks.charge.apply_async((1, "4242424242424242"), link_error=tasks.on_error.s())
    Job.objects.get(reference=cancelled.id).cancel()
    columns = ("reference", "envelope", "on_abort")
    before = set(Job.objects.exclude(reference=None).values_list(*columns))
    assert sum(purge_jobs.purge(purge_jobs.older_than(clusters.get(), timedelta(0)))) == 2
    assert set(table(Job, database).filter(cluster="attic").values_list(*columns)) == before
    drain()
    done.revoke(terminate=True)
    assert (done.state, cancelled.state, ledger.labels("errback")) == ("SUCCESS", "REVOKED", ["TaskRevokedError"])
