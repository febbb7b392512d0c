from datetime import UTC, datetime, timedelta

import pytest

from jobmaster import Priority, job
from jobmaster.coordinator.loop import run_once
from jobmaster.exceptions import InvalidSchedule, InvalidTransition, SchedulerDisabled
from jobmaster.models import Cluster, Job, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.testing import drain
from tests.lab import jobs

pytestmark = pytest.mark.django_db
at = datetime.fromisoformat


def instants(schedule):
    return [moment.isoformat()[:16] for moment in schedule.jobs.order_by("pk").values_list("scheduled_for", flat=True)]


def test_fields_are_taken_as_people_type_them(create, travel):
    travel("2027-01-01T00:00Z")
    create(" s ", cron=" 0  7 * * MON ", time_zone="europe/berlin ", priority="High", timeout="90s", misfire="Catch-Up")
    stored = Schedule.objects.get()
    assert (stored.name, stored.cron, stored.time_zone, stored.cluster) == (
        "s",
        "0 7 * * mon",
        "Europe/Berlin",
        "default",
    )
    assert (stored.priority, stored.timeout, stored.misfire) == (Priority.HIGH, timedelta(seconds=90), "catch_up")
    assert stored.next_run_at == at("2027-01-04T06:00Z")
    assert "07:00" in stored.describe()


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"cron": "0 0 30 2 *"}, "cron"),
        ({"cron": "*" * 5000}, "cron"),
        ({"cron": ""}, "cron"),
        ({"cron": "@daily", "every": "1h"}, "every"),
        ({"time_zone": "Mars/Olympus"}, "time_zone"),
        ({"job_name": "no.such.job"}, "job_name"),
        ({"kwargs": {"colour": "red"}}, "kwargs"),
        ({"args": [float("nan")]}, "args"),
        ({"args": "text"}, "args"),
        ({"misfire": "sometimes"}, "misfire"),
        ({"status": "on"}, "status"),
        ({"timeout": "soon"}, "timeout"),
        ({"cluster": "nowhere"}, "cluster"),
        ({"start_at": datetime(2030, 1, 1)}, "start_at"),  # noqa: DTZ001
        ({"start_at": at("2030-01-02T00:00Z"), "end_at": at("2030-01-01T00:00Z")}, "end_at"),
        ({"name": "taken"}, "name"),
    ],
)
def test_save_refuses_a_bad_field_by_name(create, fields, field):
    create("taken")
    with pytest.raises(InvalidSchedule) as refusal:
        create(**fields)
    assert refusal.value.field == field
    assert Schedule.objects.count() == 1


def test_upcoming_works_on_an_unsaved_schedule():
    monthly = Schedule(every="1mo", start_at=at("2027-01-31T09:00Z"), end_at=at("2027-04-01T00:00Z"))
    assert [moment.day for moment in monthly.upcoming(5, after=at("2027-01-01T00:00Z"))] == [31, 28, 31]


def test_an_interval_counts_from_creation_and_retires_past_its_end(create):
    schedule = create(every=timedelta(minutes=10), end_at=datetime.now(UTC) + timedelta(minutes=35))
    assert schedule.next_run_at == schedule.created_at + timedelta(minutes=10)
    assert len(drain("2h")) == 3
    schedule.refresh_from_db()
    assert (schedule.status, schedule.next_run_at) == ("retired", None)


def test_draft_pause_resume_and_retire(create, travel):
    travel("2030-01-01T00:00:05Z")
    draft = create(status="draft", job_name="not.written.yet")
    with pytest.raises(InvalidSchedule, match="job_name"):
        draft.resume()
    with pytest.raises(InvalidTransition):
        draft.pause()
    draft.job_name = jobs.echo.name
    draft.save()
    assert drain("5m") == []
    draft.resume()
    assert len(drain("2m")) == 2
    draft.pause()
    assert (draft.next_run_at, drain("1h")) == (None, [])
    draft.resume()
    assert (drain(), len(drain("1m"))) == ([], 1)
    draft.retire()
    assert (drain("1h"), draft.jobs.count()) == ([], 3)
    with pytest.raises(InvalidTransition, match="retired"):
        draft.resume()


def test_retiming_fires_nothing_on_save(create, travel, fire_at):
    travel("2027-03-01T12:00Z")
    schedule = create(cron="30 13 * * *")
    travel("2027-03-01T12:20Z")
    schedule.cron = "0 16 * * *"
    schedule.save()
    fire_at("2027-03-01T15:59Z")
    assert (instants(schedule), schedule.next_run_at) == ([], at("2027-03-01T16:00Z"))


@pytest.mark.parametrize("pause", [Schedule.pause, lambda _: Schedule.objects.update(status="paused")])
def test_a_bulk_resume_starts_from_now(create, travel, fire_at, pause):
    travel("2027-03-01T12:00Z")
    schedule = create(cron="30 13 * * *")
    pause(schedule)
    fire_at("2027-03-05T12:19Z")
    Schedule.objects.update(status="active")
    fire_at("2027-03-05T12:20Z")
    assert (instants(schedule), Schedule.objects.get().next_run_at) == ([], at("2027-03-05T13:30Z"))


def test_what_was_due_is_dealt_with_before_a_retiming_or_pause(create, travel):
    travel("2027-03-01T11:00Z")
    retimed, paused = create("a", cron="0 12 * * *", args=["old"]), create("b", cron="0 12 * * *")
    travel("2027-03-01T12:00:01Z")
    retimed.cron, retimed.args = "0 16 * * *", ["new"]
    retimed.save()
    paused.pause()
    assert instants(retimed) == instants(paused) == ["2027-03-01T12:00"]
    assert retimed.jobs.get().args == ["old"]


def test_a_stale_or_unchanged_save_neither_repeats_nor_drops_a_run(create, travel, fire_at):
    travel("2027-03-01T11:00Z")
    stale = create(cron="0 * * * *", misfire="catch_up")
    fire_at("2027-03-01T12:00Z")
    travel("2027-03-01T13:00:01Z")
    stale.save()
    assert instants(stale) == ["2027-03-01T12:00"]
    fire_at("2027-03-01T13:00:02Z")
    assert instants(stale) == ["2027-03-01T12:00", "2027-03-01T13:00"]


def test_update_fields_saves_only_those(create):
    schedule = create()
    schedule.lane, schedule.cron = "mail", "nonsense"
    schedule.save(update_fields=["lane"])
    assert Schedule.objects.values_list("lane", "cron").get() == ("mail", "* * * * *")


def test_a_schedule_recreated_under_its_name_has_its_new_timing(create, travel, fire_at):
    travel("2027-03-01T11:00Z")
    old = create(cron="0 12 * * *")
    stale, run = Schedule.objects.get(), old.trigger()
    old.delete()
    new = create(cron="30 11 * * *")
    fire_at("2027-03-01T12:00Z")
    assert (instants(new), Job.objects.get(pk=run.pk).schedule) == (["2027-03-01T11:30"], None)
    with pytest.raises(InvalidTransition, match="deleted"):
        stale.save()


@pytest.mark.parametrize(
    "zones", [("America/Los_Angeles", "Pacific/Auckland"), ("Pacific/Auckland", "America/Los_Angeles")]
)
@pytest.mark.parametrize("whose", ["own", "the cluster's"])
def test_april_runs_once_when_a_monthly_schedule_changes_zone(create, travel, fire_at, zones, whose):
    def set_zone(zone):
        row = Schedule.objects.get() if whose == "own" else Cluster.objects.get()
        row.time_zone = zone
        row.save()
        assert run_once(clusters.get()) == []

    travel("2027-03-15T00:00Z")
    schedule = create(cron="0 0 1 * *", misfire="catch_up")
    set_zone(zones[0])
    fire_at("2027-03-31T20:00Z")
    set_zone(zones[1])
    fire_at("2027-04-20T00:00Z")
    assert schedule.jobs.count() == 1
    assert at("2027-04-30T00:00Z") < Schedule.objects.get().next_run_at < at("2027-05-02T00:00Z")


def test_the_nearest_option_wins_and_the_context_knows_the_instant(create, travel):
    @job(takes_context=True, priority="low", max_retries=7, metadata={"a": 1, "b": 1}, unique_key="ignored")
    def report(context):
        return context.scheduled_for.isoformat()

    travel("2027-03-01T00:00Z")
    create(job_name=report.name, cron="0 7 * * *", time_zone="Asia/Tokyo", max_retries=2, metadata={"b": 2})
    (ran,) = drain("1d")
    assert (ran.lane, ran.priority, ran.max_retries, ran.timeout) == ("cron", Priority.LOW, 2, timedelta(hours=1))
    assert (ran.metadata, ran.result) == ({"a": 1, "b": 2}, "2027-03-02T07:00:00+09:00")
    assert create("own", lane="mail", timeout="2h").trigger().timeout == timedelta(hours=2)


def test_with_cron_disabled_nothing_fires_runs_or_is_activated(create, configure):
    active, paused = create("active"), create("paused", status="paused")
    waiting = active.trigger()
    configure(CRON={"ENABLED": False})
    for action in (lambda: create("new"), paused.resume, active.trigger):
        with pytest.raises(SchedulerDisabled, match=r"\['CRON'\]\['ENABLED'\]"):
            action()
    create("draft", status="draft")
    active.lane = "other"
    active.save()
    ordinary = jobs.echo.using(lane="cron").enqueue()
    assert drain("10m") == [ordinary]
    assert list(active.jobs.values_list("pk", "status")) == [(waiting.pk, "queued")]
