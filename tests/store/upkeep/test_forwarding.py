from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.db.models import Count, Max
from django.utils import timezone

import jobmaster
from jobmaster.coordinator.loop import run_once
from jobmaster.models import Declaration, Dependency, Failure, Job, Schedule, Worker
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import forwarding
from jobmaster.store.upkeep.forwarding import Remaining
from jobmaster.testing import drain
from tests.lab.jobs import echo, nothing
from tests.lab.models import Invoice, Receipt
from tests.monitoring.states import ago, live_worker
from tests.store.rows import DAY, add_history, both_databases, coordinate, finish, hourly, rows_of, total

pytestmark = both_databases
one_at_a_time = nothing.using(concurrency_limit=1, concurrency_key="key")


def remaining():
    return forwarding.remaining(clusters.get())


def set_status(job, status, **more):
    table(Job, job._state.db).filter(pk=job.pk).update(status=status, **more)


def test_held_and_new_jobs_and_schedules_are_forwarded_while_buckets_drain(migrate_anywhere):
    in_bucket, later, schedule = nothing.enqueue(), nothing.using(run_after=DAY).enqueue(), hourly()
    migrate_anywhere()
    new = nothing.enqueue_many([()] * 250)
    assert remaining() == Remaining(to_forward=251, draining=1, schedules=1, in_transit=0, capped=False)

    coordinate()
    assert remaining() == Remaining(0, 1, 0, 0, False)
    assert [rows_of(pk) for pk in (in_bucket.pk, later.pk, new[-1])] == [
        [("default", "queued")],
        [("new", "held")],
        [("new", "queued")],
    ]
    moved = Schedule.objects.in_cluster("new").get()
    assert (moved.pk, moved.next_run_at, moved.move_id) == (schedule.pk, schedule.next_run_at, None)
    assert not remaining().is_done
    finish([in_bucket.pk])
    assert remaining().is_done
    schedule.pause()
    later.cancel()
    assert (schedule.cluster, later.cluster, later.status) == ("new", "new", "cancelled")


def test_a_stream_of_later_jobs_does_not_keep_a_pass_from_ending(migrate):
    """Only the next pass finds a job that is due before the place which this one has come to."""
    migrate()
    nothing.using(run_after=DAY).enqueue()
    steps = forwarding.forward_later_jobs(clusters.get())
    assert next(steps) == 1
    nothing.using(run_after=DAY).enqueue()
    assert list(steps) == []


def test_a_job_travels_with_its_payload_and_history(migrate_anywhere):
    value = {
        "at": datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        "numbers": [Decimal("1.10"), 1e300, 2**70, 0.1, None, timedelta(microseconds=1)],
        "lookalike": {"$type": "uuid", "$value": "é😀"},
    }
    job = echo.using(run_after=DAY, metadata={"tag": value}, retry_delay=[1, 2]).enqueue(value)
    add_history([job.pk])
    before = Job.objects.values().get()
    migrate_anywhere()
    coordinate()
    assert Job.objects.in_cluster("new").values().get() == before | {"cluster": "new"}
    moved = jobmaster.get_job(job.pk)
    assert moved.args == [value]
    assert list(moved.logs.values_list("cluster", "message")) == [("new", "first"), ("new", "second")]
    assert (moved.failures.count(), total(Failure)) == (1, 1)


def test_a_job_whose_priority_the_target_disables_still_runs(migrate, configure):
    configure(CLUSTERS={"new": {"DISABLED_PRIORITIES": ["very_low"]}})
    migrate()
    nothing.using(priority="very_low").enqueue()
    coordinate()
    assert [(job.cluster, job.status) for job in drain()] == [("new", "succeeded")]


def test_a_unique_key_that_is_waiting_at_the_target_loses_no_job(migrate_anywhere):
    there = nothing.using(cluster="new", unique_key="both").enqueue()
    migrate_anywhere()
    twin, alone = (nothing.using(unique_key=key).enqueue() for key in ("both", "one"))
    coordinate()
    absorbers = [nothing.using(cluster="new", unique_key=key).enqueue().pk for key in ("both", "one")]
    assert absorbers == [there.pk, alone.pk]
    assert {job.pk for job in drain()} == {there.pk, twin.pk, alone.pk}


@pytest.mark.parametrize("status", ["queued", "claimed", "running", "blocked"])
def test_a_key_stays_at_the_source_while_it_is_in_use_there(migrate_anywhere, status):
    holder = one_at_a_time.enqueue()
    set_status(holder, status, **{"blocked_on": "concurrency", "blocked_key": "key"} if status == "blocked" else {})
    migrate_anywhere()
    behind, free = one_at_a_time.enqueue_many([()] * 210), nothing.enqueue()
    list(forwarding.forward_due_jobs(clusters.get()))
    assert Job.objects.in_cluster("new").get().pk == free.pk
    finish([holder.pk])
    coordinate()
    assert Job.objects.in_cluster("new").filter(pk__in=behind, status="queued").count() == 210


def test_a_rate_is_not_spent_in_both_clusters_at_once(migrate):
    metered = nothing.using(rate_limit="10/m")
    first = metered.enqueue()
    migrate()
    second = metered.enqueue()
    list(forwarding.forward_due_jobs(clusters.get()))
    assert rows_of(second.pk) == [("default", "held")]
    set_status(first, "running")
    list(forwarding.forward_due_jobs(clusters.get()))
    assert rows_of(second.pk) == [("new", "queued")]


def test_a_job_that_waits_to_try_again_takes_its_key_along(migrate):
    snoozer = one_at_a_time.using(run_after="5m").enqueue()
    migrate()
    behind = one_at_a_time.enqueue()
    coordinate()
    assert rows_of(snoozer.pk) == rows_of(behind.pk) == [("new", "queued")]


def test_a_dependant_does_not_keep_the_key_that_its_parent_needs(migrate_anywhere):
    migrate_anywhere()
    parent = one_at_a_time.enqueue()
    dependant = one_at_a_time.using(depends_on=[parent]).enqueue()
    coordinate()
    assert (rows_of(parent.pk), rows_of(dependant.pk)) == ([("new", "queued")], [("new", "blocked")])
    assert [job.pk for job in drain()] == [parent.pk, dependant.pk]


def test_a_schedule_stays_while_its_key_is_held(migrate_anywhere):
    schedule = hourly()
    running = schedule.trigger()
    set_status(running, "running")
    migrate_anywhere()
    next_run = schedule.trigger()
    list(forwarding.forward_due_jobs(clusters.get()))
    list(forwarding.forward_schedules(clusters.get()))
    assert (Schedule.objects.get().cluster, rows_of(next_run.pk)) == ("default", [("default", "held")])
    finish([running.pk])
    coordinate()
    assert Schedule.objects.in_cluster("new").get().jobs.get(cluster="new").pk == next_run.pk


def test_a_dependant_stays_until_its_parent_has_drained(migrate_anywhere):
    parent = echo.enqueue("done")
    dependant = nothing.using(depends_on=[parent]).enqueue()
    migrate_anywhere()
    coordinate()
    assert rows_of(dependant.pk) == [("default", "blocked")]
    finish([parent.pk])
    coordinate()
    assert (rows_of(dependant.pk), total(Dependency)) == ([("new", "queued")], 1)
    assert lookup.dependencies_of(dependant.pk).get().pk == parent.pk


def test_a_dependant_sees_all_its_parents_when_they_ran_in_two_databases(migrate):
    @jobmaster.job(name="lab.survey", takes_context=True, allow_failed_dependencies=True)
    def survey(context):
        parents = context.dependencies
        return {
            "results": [[job.cluster, job.result, job.timeout] for job in parents.order_by("pk")],
            "failed": parents.filter(status="failed", finished_at__lt=timezone.now(), recovered=False).count(),
            "by_status": dict(parents.values_list("status").annotate(Count("pk"))),
            "last_end": parents.aggregate(last=Max("finished_at"))["last"],
            "as_subquery": Job.objects.in_cluster("new").filter(pk__in=parents.values("pk")).count(),
        }

    good, bad = echo.enqueue(Decimal("1.5")), echo.enqueue()
    finish([bad.pk], "failed")
    drain()
    migrate()
    forwarded = echo.enqueue("it's 100%s")
    summary = survey.using(depends_on=[good, bad, forwarded]).enqueue()
    coordinate()
    drain()
    minute = timedelta(minutes=1)
    assert jobmaster.get_job(summary.pk).result == {
        "results": [["default", Decimal("1.5"), minute], ["default", None, minute], ["new", "it's 100%s", minute]],
        "failed": 1,
        "by_status": {"succeeded": 2, "failed": 1},
        "last_end": jobmaster.get_job(forwarded.pk).finished_at,
        "as_subquery": 1,
    }


def test_a_cascading_key_makes_its_job_run_at_the_source_and_a_nullable_one_lets_it_go(migrate):
    migrate()
    pinned, free = nothing.enqueue(), nothing.enqueue()
    Invoice.objects.create(job=pinned)
    Receipt.objects.create(job=free)
    coordinate()
    assert (rows_of(pinned.pk), rows_of(free.pk)) == ([("default", "queued")], [("new", "queued")])
    assert (Invoice.objects.get().job, Receipt.objects.get().job) == (pinned, None)


def test_within_a_database_foreign_keys_keep_nothing_and_lose_nothing(migrate, configure):
    configure(CLUSTERS={"new": {"DATABASE": "default"}})
    migrate()
    job, schedule = nothing.enqueue(), hourly()
    for model in (Invoice, Receipt):
        model.objects.create(job=job, schedule=schedule)
    coordinate()
    for row in (Invoice.objects.get(), Receipt.objects.get()):
        assert (row.job.cluster, row.schedule.cluster) == ("new", "new")


def test_a_job_that_must_run_at_the_source_takes_turns_with_the_target_for_its_key(migrate):
    migrate()
    first = one_at_a_time.enqueue()
    coordinate()
    pinned, last = one_at_a_time.enqueue(), one_at_a_time.enqueue()
    Invoice.objects.create(job=pinned)
    coordinate()
    assert rows_of(pinned.pk) == rows_of(last.pk) == [("default", "held")]
    set_status(jobmaster.get_job(first.pk), "succeeded", finished_at=timezone.now())
    coordinate()
    assert (rows_of(pinned.pk), rows_of(last.pk)) == ([("default", "queued")], [("default", "held")])
    finish([pinned.pk])
    coordinate()
    assert rows_of(last.pk) == [("new", "queued")]


def test_a_schedule_that_cannot_leave_is_named_and_holds_up_no_other(migrate):
    Invoice.objects.create(schedule=hourly("invoiced"))
    Receipt.objects.create(schedule=hourly("free"))
    hourly("twin")
    twin = hourly("twin", cluster="new")
    migrate()
    (problem,) = run_once(clusters.get())
    assert "The schedule invoiced stays, because a foreign key" in problem
    assert Schedule.objects.in_cluster("new").filter(name="free").exists()
    assert Receipt.objects.get().schedule is None
    Invoice.objects.all().delete()
    (problem,) = run_once(clusters.get())
    assert "The schedule twin stays, because 'new' has one of that name" in problem
    twin.delete()
    coordinate()
    assert remaining().is_done


@pytest.mark.parametrize("status", ["paused", "retired"])
def test_a_code_schedule_moves_with_the_operators_word_and_is_not_made_again(migrate_anywhere, status):
    def schedules():
        return [(s.pk, s.cluster, s.status) for name in ("default", "new") for s in Schedule.objects.in_cluster(name)]

    jobmaster.schedule(name="in-code", every="1h")(nothing)
    coordinate()
    schedule = Schedule.objects.get()
    schedule.pause() if status == "paused" else schedule.retire()
    migrate_anywhere()
    for name in ("new", "default", "new"):
        coordinate(name)
    assert schedules() == [(schedule.pk, "new", status)]
    # As a process with the old settings sees it.
    migrate_anywhere(to=None)
    coordinate()
    assert schedules() == [(schedule.pk, "new", status)]


def moved_code_schedule(migrate):
    jobmaster.schedule(name="in-code", every="1h", start_at=ago(days=1), misfire="catch_up")(nothing)
    coordinate()
    migrate()
    coordinate()
    return Schedule.objects.in_cluster("new").get()


def cancel_and_let_a_lease_pass(migrate, source_is_served=True):
    migrate(to=None)
    db, worker = clusters.get("new").database, live_worker()
    worker.delete()
    worker.cluster, worker.started_at = "new", ago(days=1)
    table(Worker, db).bulk_create([worker])
    for alias in {db, "default"}:
        table(Declaration, alias).update(declared_until=ago(seconds=1))
    if source_is_served:
        coordinate()
    coordinate("new")


def test_a_code_schedule_goes_on_where_it_is_until_a_process_of_its_new_cluster_declares_it(migrate_anywhere):
    schedule = moved_code_schedule(migrate_anywhere)
    cancel_and_let_a_lease_pass(migrate_anywhere, source_is_served=False)
    assert Schedule.objects.in_cluster("new").get().status == "active"
    assert not table(Declaration, "default").filter(declared_until__gt=timezone.now()).exists()
    coordinate()
    coordinate("new")
    assert Schedule.objects.in_cluster("default").get() == schedule


@pytest.mark.parametrize("word", ["pause", "retire", "resume"])
def test_a_code_schedule_comes_back_as_it_was_when_the_migration_is_cancelled(migrate_anywhere, word):
    getattr(moved_code_schedule(migrate_anywhere), word)()
    before = Schedule.objects.in_cluster("new").values().get()
    cancel_and_let_a_lease_pass(migrate_anywhere)
    coordinate()
    assert Schedule.objects.in_cluster("default").values().get() == before | {"cluster": "default"}
    assert total(Schedule) == 1


def test_a_cancelled_migration_drops_no_instant_of_a_code_schedule(migrate_anywhere, monkeypatch):
    instants = moved_code_schedule(migrate_anywhere).upcoming(2)
    cancel_and_let_a_lease_pass(migrate_anywhere)
    monkeypatch.setattr(clock, "ahead", lambda: timedelta(hours=2))
    coordinate()
    assert sorted(Job.objects.values_list("scheduled_for", flat=True)) == instants


def test_a_code_schedule_that_cannot_come_back_is_made_anew(migrate):
    stays = moved_code_schedule(migrate)
    Invoice.objects.using("other").create(schedule=stays)
    cancel_and_let_a_lease_pass(migrate)
    coordinate()
    assert Schedule.objects.in_cluster("new").get().status == "retired"
    assert Schedule.objects.in_cluster("default").exclude(pk=stays.pk).get().status == "active"


def test_a_job_finds_its_schedule_in_another_database(migrate):
    schedule = hourly()
    (pk,) = finish([schedule.trigger().pk])
    migrate()
    coordinate()
    job = Job.objects.get(pk=pk)
    assert (job.schedule, job.schedule.cluster) == (schedule, "new")
    job.save()
    Schedule.objects.in_cluster("new").delete()
    assert Job.objects.get(pk=pk).schedule is None


def test_a_job_s_trace_and_a_schedule_s_monitor_move_with_them(migrate_anywhere):
    later, schedule = nothing.using(run_after=DAY).enqueue(), hourly()
    table(Job, "default").update(telemetry='{"sentry": {}}')
    Schedule.objects.filter(pk=schedule.pk).update(monitor=True)
    migrate_anywhere()
    coordinate()
    assert Job.objects.in_cluster("new").get(pk=later.pk).telemetry == '{"sentry": {}}'
    assert Schedule.objects.in_cluster("new").get().monitor
