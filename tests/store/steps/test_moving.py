"""Steps and signals beside retention, archiving and a cluster's migration."""

import pytest
from django.db import transaction
from django.urls import reverse

from jobmaster import get_job
from jobmaster.models import Job, Schedule, Signal, Step
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.moves import protocol
from jobmaster.store.upkeep import forwarding
from jobmaster.testing import drain
from tests.lab.jobs import echo
from tests.lab.models import Note
from tests.store.rows import both_databases, coordinate, finish, rows_of, total

pytestmark = both_databases


def test_steps_and_signals_are_archived_and_purged_with_their_job(resuming, archive, configure):
    job = resuming.waits.enqueue()
    job.signal("go", 7)
    drain()
    finish([job.pk])
    coordinate()
    archived = get_job(job.pk)
    assert (archived.cluster, [(step.name, step.result) for step in archived.steps.all()][1]) == ("attic", ("go", 7))
    assert (total(Step), archived.signals.count(), archived.signal("late")) == (2, 1, False)
    configure(CLUSTERS={"attic": {"RETENTION_TTL": "1h"}})
    coordinate("attic")
    assert (total(Job), total(Step), total(Signal)) == (0, 0, 0)


def test_retention_keeps_joined_jobs_until_the_joiner_has_finished(resuming, configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1h"}})
    early, late = echo.enqueue("early"), echo.using(run_after="1d").enqueue("late")
    drain()
    resuming.joins.enqueue([early.pk, late.pk])
    drain()
    finish([early.pk])
    coordinate()
    assert drain(advance="25h")[-1].result == ["early", "late"]
    coordinate()
    assert rows_of(early.pk) == []


def test_no_wait_stalls_a_migration(resuming, migrate_anywhere):
    part = echo.using(run_after="1w").enqueue("part")
    waiting = [resuming.waits.enqueue(), resuming.waits.enqueue("2w"), resuming.joins.enqueue([part.pk])]
    waiting.append(resuming.naps.enqueue("1w"))
    drain()
    migrate_anywhere()
    coordinate()
    coordinate()
    assert forwarding.remaining(clusters.get()).is_done
    assert [rows_of(job.pk) for job in waiting] == [[("new", status)] for status in ("blocked", "held") * 2]
    assert [job.signal("go", "moved") for job in waiting[:2]] == [True, True]
    drain(advance="8d")
    results = [get_job(job.pk).result for job in waiting]
    assert (results[0][1], results[1][1], results[2], Note.objects.count()) == ("moved", "moved", ["part"], 2)
    assert {get_job(job.pk).status for job in waiting} == {"succeeded"}


def test_a_job_with_an_atomic_step_stays_in_its_database(resuming, migrate, admin_client):
    job = resuming.waits.enqueue(books=True)
    drain()
    migrate()
    coordinate()
    page = admin_client.get(reverse("admin:jobmaster_cluster_change", args=["default"])).text
    assert "At least 1 waiting job is atomic or has atomic steps" in page
    job.signal("go")
    coordinate()
    assert rows_of(job.pk) == [("default", "queued")]


def test_an_atomic_step_is_refused_in_another_database(resuming, migrate):
    resuming.waits.using(cluster="new").enqueue(books=True)
    (failed,) = drain(raise_errors=False)
    assert "@job(step_database='other')" in failed.error
    assert (failed.status, Note.objects.count()) == ("failed", 0)


@pytest.mark.parametrize("commits", [1, 2, 3])
def test_a_signal_is_not_lost_at_any_commit_of_a_move(resuming, migrate, commits):
    job = resuming.waits.enqueue()
    drain()
    source = clusters.get()
    with atomic("default"):
        move = protocol.freeze(Job, source, clusters.get("new"), [job.pk])
    for commit in [protocol.copy, protocol.depart][: commits - 1]:
        commit(source, move)
    assert job.signal("go", "in transit")
    protocol.finish(source, move)
    assert [one.result[1] for one in drain()] == ["in transit"]
    assert (total(Job), total(Signal), Note.objects.count()) == (1, 1, 1)


def test_a_suspended_occurrence_takes_its_key_along_and_the_rest_follows(resuming, migrate):
    schedule = Schedule.objects.create(name="yearly", job_name=resuming.waits.name, cron="@yearly", overlap="queue")
    holder = schedule.trigger()
    drain()
    behind = schedule.trigger()
    drain()
    migrate()
    coordinate()
    assert [rows_of(one.pk) for one in (holder, behind)] == [[("new", "blocked")], [("default", "held")]]
    coordinate()
    assert drain() == []
    assert forwarding.remaining(clusters.get()).is_done
    holder.signal("go")
    assert [(one.pk, one.cluster) for one in drain()] == [(holder.pk, "new"), (behind.pk, "new")]


def test_a_signal_waits_for_a_transaction_in_another_database(resuming, migrate):
    job = resuming.waits.using(cluster="new").enqueue()
    for is_undone in (True, False):
        with transaction.atomic():
            assert job.signal("go")
            assert not table(Signal, "other").exists()
            transaction.set_rollback(is_undone)
    assert table(Signal, "other").count() == 1
