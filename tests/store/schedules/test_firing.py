"""Misfires, overlaps and bad rows."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from jobmaster.coordinator.loop import run_once
from jobmaster.exceptions import InvalidSchedule, InvalidTransition
from jobmaster.models import Job, Log, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules import firing
from jobmaster.testing import drain
from jobmaster.values import bounds
from tests.lab import jobs

pytestmark = pytest.mark.django_db
at = datetime.fromisoformat


def history(schedule):
    rows = schedule.jobs.order_by("pk").values_list("scheduled_for", "status")
    return [(moment and f"{moment:%H:%M}", status) for moment, status in rows]


def hold_key(schedule):
    """As if a worker were running an occurrence."""
    holder = schedule.trigger()
    table(Job, "default").filter(pk=holder.pk).update(status="running", scheduled_for=None, schedule=None)
    return Job.objects.filter(pk=holder.pk)


def test_a_short_outage_still_gives_the_run_with_its_own_label(create, travel, fire_at):
    travel("2027-03-01T11:59:55Z")
    noon = create(cron="0 12 * * *")
    fire_at("2027-03-01T12:00:20Z")
    assert history(noon) == [("12:00", "queued")]


def test_six_hours_down_gives_one_run_and_one_record(create, travel, fire_at):
    travel("2027-03-01T06:00:30Z")
    minutely = create()
    fire_at("2027-03-01T12:00:30Z")
    assert history(minutely) == [(None, "skipped"), ("12:00", "queued")]
    record = minutely.jobs.get(status="skipped")
    assert record.error == "Missed 359 instant(s), from 2027-03-01T06:01:00+00:00 to 2027-03-01T11:59:00+00:00."
    assert record.metadata["missed"]["count"] == 359
    with pytest.raises(InvalidTransition, match="missed instants"):
        record.retry()
    assert Job.objects.retry() == 0


def test_skip_drops_only_what_is_past_the_grace(create, travel, fire_at):
    travel("2027-03-01T11:57:30Z")
    strict = create(misfire="skip", overlap="allow")
    fire_at("2027-03-01T11:58:06Z")
    fire_at("2027-03-01T11:59:01Z")
    assert history(strict) == [(None, "skipped"), ("11:59", "queued")]


@pytest.mark.parametrize(("own", "ceiling", "replayed"), [(None, 4, 4), (3, 4, 3), (9, 4, 4), (0, 4, 0)])
def test_catch_up_replays_the_newest_in_order(create, configure, travel, fire_at, own, ceiling, replayed):
    configure(CRON={"MAX_CATCH_UP": ceiling})
    travel("2027-03-01T12:00:30Z")
    eager = create(misfire="catch_up", max_catch_up=own)
    fire_at("2027-03-01T12:10:30Z")
    assert [ran.scheduled_for.minute for ran in drain()] == list(range(11 - replayed, 11))
    assert eager.jobs.get(status="skipped").metadata["missed"]["count"] == 10 - replayed


def test_a_new_occurrence_takes_the_place_of_one_that_never_started(create, travel, fire_at):
    travel("2027-03-01T12:00:30Z")
    latest, eager = create("latest"), create("eager", misfire="catch_up")
    manual = latest.trigger()
    for minute in (1, 2, 3):
        fire_at(f"2027-03-01T12:0{minute}:00Z")
    assert history(latest)[1:] == [("12:01", "skipped"), ("12:02", "skipped"), ("12:03", "queued")]
    assert latest.jobs.latest("pk").run_after == at("2027-03-01T12:01Z")
    assert "Superseded" in latest.jobs.filter(status="skipped").first().error
    ran = drain()
    assert manual in ran
    assert [one.scheduled_for.minute for one in ran if one.schedule == eager] == [1, 2, 3]


def test_the_overlap_policies_on_a_shared_key(create, travel, fire_at):
    travel("2027-03-01T12:00:30Z")
    skip, queue, allow = (create(p, overlap=p, singleton_key="k") for p in ("skip", "queue", "allow"))
    eager = create("eager", misfire="catch_up", singleton_key="k")
    holder = hold_key(skip)
    fire_at("2027-03-01T12:01:00Z")
    assert [ran.schedule for ran in drain()] == [allow]
    assert [history(one)[0][1] for one in (skip, queue, eager)] == ["skipped", "blocked", "blocked"]
    assert "holds its singleton key" in skip.jobs.get().error
    skip.jobs.get().retry()
    assert drain() == []
    holder.delete()
    assert {ran.schedule for ran in drain()} == {skip, queue, eager}


def test_a_key_taken_between_firing_and_starting_skips_too(create, travel, fire_at):
    travel("2027-03-01T12:00:30Z")
    skip, other = create("skip", singleton_key="k"), create("other", cron="@yearly", singleton_key="k")
    fire_at("2027-03-01T12:01:00Z")
    hold_key(other)
    assert (drain(), history(skip)) == ([], [("12:01", "skipped")])


def test_backfill_runs_each_past_instant_that_has_no_job(create, travel, fire_at):
    travel("2027-03-01T11:30Z")
    hourly = create(cron="@hourly")
    fire_at("2027-03-01T12:00Z")
    made = hourly.backfill(at("2027-03-01T09:00Z"), at("2027-03-01T15:00Z"))
    assert [one.scheduled_for.hour for one in made] == [9, 10, 11]
    assert hourly.backfill(at("2027-03-01T09:00Z"), at("2027-03-01T12:00Z")) == []
    assert [ran.scheduled_for.hour for ran in drain() if ran in made] == [9, 10, 11]
    with pytest.raises(InvalidSchedule, match=f"at most {bounds.BACKFILL} instants"):
        hourly.backfill(at("2000-01-01T00:00Z"), at("2027-01-01T00:00Z"))


@pytest.mark.parametrize(
    "damage",
    [
        {"cron": "nonsense"},
        {"time_zone": "Nowhere"},
        {"kwargs": {"x": 1}},
        {"args": 5},
        {"misfire": "?"},
        {"timeout": 0},
    ],
)
def test_a_bad_row_forced_in_is_quarantined_and_the_rest_fire(create, travel, fire_at, damage):
    travel("2027-03-01T12:00:30Z")
    good, bad = create("good"), create("bad")
    Schedule.objects.filter(pk=bad.pk).update(**damage)
    fire_at("2027-03-01T12:01:00Z")
    assert (len(history(good)), history(bad)) == (1, [])
    assert Schedule.objects.get(pk=bad.pk).quarantine
    run_once(clusters.get())
    assert Log.objects.filter(message__startswith="Schedule bad is quarantined").count() == 1
    Schedule.objects.filter(pk=bad.pk).update(**{name: getattr(bad, name) for name in damage})
    run_once(clusters.get())
    assert (history(bad), Schedule.objects.get(pk=bad.pk).quarantine) == ([("12:01", "queued")], "")


@pytest.mark.postgresql
def test_a_row_that_cannot_even_be_loaded_is_quarantined(create, travel, fire_at):
    travel("2027-03-01T12:00:30Z")
    good, bad = create("good"), create("bad")
    connection.cursor().execute("UPDATE jobmaster_schedule SET end_at = 'infinity' WHERE id = %s", [bad.pk])
    fire_at("2027-03-01T12:01:00Z")
    assert len(history(good)) == 1
    assert list(Schedule.objects.exclude(quarantine="").values_list("name", flat=True)) == ["bad"]


def test_a_quarantined_schedule_can_be_paused_or_mended_by_saving(create, travel, fire_at):
    travel("2027-03-01T12:00:30Z")
    paused, mended = create("paused"), create("mended")
    Schedule.objects.update(cron="nonsense")
    fire_at("2027-03-01T12:01:00Z")
    paused.pause()
    mended.refresh_from_db()
    mended.cron = paused.cron
    mended.save()
    assert set(Schedule.objects.values_list("quarantine", flat=True)) == {""}
    assert [ran.schedule for ran in drain()] == [mended]


def test_rows_made_in_bulk_start_from_now():
    Schedule.objects.bulk_create(
        Schedule(name=str(n), cluster="default", job_name=jobs.nothing.name, every="1h") for n in range(600)
    )
    run_once(clusters.get())
    soonest = Schedule.objects.earliest("next_run_at")
    assert soonest.next_run_at == soonest.created_at + timedelta(hours=1) > datetime.now(UTC)
    assert not Schedule.objects.filter(next_run_at=None).exists()
    assert not Job.objects.exists()


def test_a_long_catch_up_of_many_schedules_is_fired_in_short_transactions(create, configure, travel):
    configure(CRON={"MAX_CATCH_UP": 1000})
    travel("2027-03-01T12:00:30Z")
    for number in range(5):
        create(str(number), misfire="catch_up")
    travel("2027-03-02T12:00:30Z")
    assert firing.fire_due(clusters.get()) == 0
    assert 1 <= Schedule.objects.exclude(last_run_at=None).count() <= 2
