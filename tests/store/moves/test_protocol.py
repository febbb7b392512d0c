"""The four commits of a move, interrupted, repeated and overtaken."""

import socket
import threading
from itertools import count
from types import SimpleNamespace

import pytest
from django.db import connections

import jobmaster
from jobmaster.exceptions import InvalidTransition
from jobmaster.models import Failure, Job, Move, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.moves import destination, protocol
from jobmaster.store.upkeep import forwarding
from jobmaster.testing import drain
from tests.lab.jobs import nothing
from tests.lab.models import Invoice
from tests.store.rows import add_history, both_databases, coordinate, hourly, rows_of, total, with_other_at
from tests.support.outages import unreachable
from tests.support.waiting import wait_for

pytestmark = both_databases


def start_moving(row, steps):
    source = clusters.get()
    move = protocol.freeze(type(row), source, clusters.get("new"), [row.pk])
    for step in (protocol.copy, protocol.depart)[: steps - 1]:
        step(source, move)
    return move


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_job_in_transit_can_be_found_and_is_counted_but_does_not_run(migrate, steps):
    migrate()
    job = nothing.enqueue()
    start_moving(job, steps)
    assert jobmaster.get_job(job.pk).cluster == ("new" if steps == 3 else "default")
    assert forwarding.remaining(clusters.get()) == forwarding.Remaining(0, 0, 0, 1, False)
    assert drain() == []
    with pytest.raises(InvalidTransition, match="being moved"):
        job.cancel()


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("new_target", [None, "third"])
def test_a_migration_changed_in_mid_move_leaves_one_live_row(migrate, configure, steps, new_target):
    configure(CLUSTERS={"third": {"DATABASE": "other"}})
    migrate()
    job, schedule = nothing.enqueue(), hourly()
    add_history([job.pk])
    start_moving(job, steps)
    start_moving(schedule, steps)
    migrate(to=new_target)
    coordinate()
    home = "new" if steps == 3 else new_target or "default"
    assert rows_of(job.pk) == [(home, "queued")]
    assert Schedule.objects.in_cluster(home).get().move_id is None
    assert (total(Schedule), total(Failure), total(Move)) == (1, 1, 0)


def test_a_move_to_a_database_that_is_gone_for_good_is_called_off(migrate):
    migrate()
    job = nothing.enqueue()
    start_moving(job, 1)
    Move.objects.update(target_database="gone")
    migrate(to=None)
    coordinate()
    assert (rows_of(job.pk), total(Move)) == ([("default", "queued")], 0)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_slow_coordinator_cannot_touch_a_later_move_of_the_same_job(migrate, configure, steps):
    migrate()
    job = nothing.enqueue()
    source, stale = clusters.get(), start_moving(job, steps)
    coordinate()
    protocol.finish(clusters.get("new"), protocol.freeze(Job, clusters.get("new"), source, [job.pk]))
    start_moving(job, 1)
    for step in (protocol.depart, protocol.copy, protocol.finish):
        step(source, stale)
    protocol.activate(stale)
    assert rows_of(job.pk) == [("default", "blocked")]
    coordinate()
    assert rows_of(job.pk) == [("new", "queued")]


def test_a_copy_is_taken_back_if_the_job_has_gone_on_since_it_was_read(migrate, monkeypatch):
    migrate()
    job = nothing.enqueue()
    source, move, insert = clusters.get(), start_moving(job, 1), destination.insert_copies

    def overtaken(*arguments):
        insert(*arguments)
        assert len(rows_of(job.pk)) == 2
        protocol.abandon(source, move)
        Job.objects.all().delete()

    monkeypatch.setattr(destination, "insert_copies", overtaken)
    assert not protocol.copy(source, move)
    assert rows_of(job.pk) == []


def test_a_key_that_appears_in_mid_move_keeps_the_job(migrate):
    migrate()
    job = nothing.enqueue()
    start_moving(job, 2)
    Invoice.objects.create(job=job)
    coordinate()
    assert (rows_of(job.pk), Invoice.objects.count()) == ([("default", "queued")], 1)


def test_a_duplicate_is_not_absorbed_by_a_job_in_transit(migrate):
    migrate()
    job = nothing.using(unique_key="key").enqueue()
    start_moving(job, 2)
    duplicates = {nothing.using(unique_key="key", cluster=name).enqueue().pk for name in ("default", "new")}
    coordinate()
    assert {ran.pk for ran in drain()} == {job.pk, *duplicates}
    assert total(Job) == 3


def test_a_parent_that_fails_while_its_dependant_is_in_transit_still_cancels_it(migrate):
    parent = nothing.enqueue()
    dependant = nothing.using(depends_on=[parent]).enqueue()
    migrate()
    start_moving(dependant, 2)
    parent.cancel()
    coordinate("new")
    coordinate()
    assert rows_of(dependant.pk) == [("new", "cancelled")]


def test_an_instant_that_the_target_already_has_jams_nothing(migrate):
    schedule = hourly()
    migrate()
    job = schedule.trigger()
    Job.objects.using("other").create(cluster="new", schedule_id=schedule.pk, scheduled_for=job.scheduled_for)
    coordinate()
    assert rows_of(job.pk) == [("new", "queued")]


@pytest.mark.slow
def test_coordinators_that_disagree_about_the_migration_lose_and_double_nothing(migrate):
    unaware = clusters.get()
    migrate()
    jobs = add_history(nothing.enqueue_many([()] * 600))
    aware, errors, done = clusters.get(), [], threading.Event()

    def keep(work):
        try:
            while not done.wait(0.03):
                work()
        except Exception as error:
            errors.append(error)
        finally:
            connections.close_all()

    def forward():
        protocol.finish_interrupted(aware)
        list(forwarding.forward_due_jobs(aware))

    called_off = []

    def call_off():
        if len(called_off) < 3 and protocol.finish_interrupted(unaware):
            called_off.append(True)

    threads = [threading.Thread(target=keep, args=[work]) for work in (forward, forward, call_off)]
    for thread in threads:
        thread.start()
    try:
        wait_for(lambda: errors or not Job.objects.exists())
    finally:
        done.set()
        for thread in threads:
            thread.join()
    coordinate()
    assert errors == []
    assert set(Job.objects.in_cluster("new").filter(status="queued").values_list("pk", flat=True)) == set(jobs)
    assert (total(Job), total(Failure), total(Move)) == (600, 600, 0)


@pytest.mark.direct
def test_a_target_that_hung_for_an_hour_is_not_left_alone_for_longer(migrate, monkeypatch):
    monkeypatch.setattr(protocol, "_unreachable", {})
    monkeypatch.setattr(protocol, "time", SimpleNamespace(monotonic=count(step=3600).__next__))
    migrate()
    job = nothing.enqueue()
    with unreachable("other"), pytest.raises(protocol.MoveFailed):
        list(forwarding.forward_due_jobs(clusters.get()))
    coordinate()
    assert rows_of(job.pk) == [("new", "queued")]


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_dead_target_freezes_nothing_and_cancelling_thaws_what_was_frozen(migrate, processes):
    def problems():
        coordinator = processes.start(
            "jobmaster_coordinator", "--once", "--cluster", "default", DATABASES=with_other_at(dead_port)
        )
        assert coordinator.finish() == 1
        return coordinator.output

    migrate()
    frozen, waiting = nothing.enqueue(), nothing.enqueue()
    start_moving(frozen, 2)
    # Bound and not listening: every connection is refused.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead_port = closed.getsockname()[1]
        assert "migration of due jobs: Nothing can be moved to the cluster 'new'" in problems()
        assert rows_of(waiting.pk) == [("default", "held")]
        migrate(to=None)
        assert "moves: Nothing can be moved to the cluster 'new'" in problems()
    assert rows_of(frozen.pk) == [("default", "queued"), ("new", "blocked")]
    coordinate()
    assert rows_of(frozen.pk) == rows_of(waiting.pk) == [("default", "queued")]
