"""A schedule's pages tell the truth about when it runs, and its form changes only what was edited."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine

from jobmaster import job, schedule
from jobmaster.models import Job, Schedule
from jobmaster.queries import schedules
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules import firing
from jobmaster.testing import drain
from tests.admin.conftest import VIEWER
from tests.admin.pages import ADMIN, form_data, said, say_yes
from tests.admin.test_schedules import edit
from tests.lab import jobs
from tests.monitoring.states import ago

pytestmark = pytest.mark.django_db
ADD, ACT = f"{ADMIN}schedule/add/", f"{ADMIN}schedule/act/"
TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.fixture(autouse=True)
def site_zone(settings):
    settings.TIME_ZONE = "America/New_York"


def create(name="daily", **fields):
    return Schedule.objects.create(name=name, job_name=jobs.nothing.name, **fields or {"cron": "0 3 * * *"})


def page_of(row):
    return f"{ADMIN}schedule/{row.pk}/change/"


def add(client, **typed):
    data = form_data(client.get(ADD)) | {"name": "new", "job_name": jobs.nothing.name}
    return client.post(ADD, data | typed, follow=True)


def save(client, row, **typed):
    return client.post(page_of(row), form_data(client.get(page_of(row))) | typed, follow=True)


def backfill(client, row, start, end):
    return client.post(f"{ADMIN}schedule/{row.pk}/backfill/", {"start": start, "end": end})


def test_an_untouched_form_keeps_the_microseconds_and_the_next_run(admin_client):
    row = create(every="1h", start_at=ago(days=1).replace(microsecond=123456), retry_delay=[0.0015])
    before = Schedule.objects.values().get()
    assert edit(admin_client, row) == 302 and Schedule.objects.values().get() == before
    assert edit(admin_client, row, time_zone="Asia/Tokyo") == 302 and Schedule.objects.get().start_at == row.start_at


@pytest.mark.parametrize("timing", [{"time_zone": "Asia/Tokyo"}, {"cron": "CRON_TZ=Asia/Tokyo 0 9 * * *"}])
def test_its_start_and_end_are_in_its_own_zone(admin_client, staff, timing):
    ends = {"start_at_0": "2100-01-04", "start_at_1": "00:00", "end_at_0": "2100-01-07", "end_at_1": "23:59"}
    typed = {"cron": "0 9 * * *"} | ends | timing
    add(admin_client, **typed)
    row = Schedule.objects.get()
    assert [at.astimezone(TOKYO).day for at in row.upcoming()] == [4, 5, 6, 7]
    assert form_data(admin_client.get(page_of(row)))["end_at_1"] == "23:59:00"
    assert "2100-01-04 00:00:00 (Asia/Tokyo)" in staff(*VIEWER).get(page_of(row)).text
    preview = admin_client.get(f"{ADMIN}schedule/preview/", typed).text
    assert "4 Jan 2100" in preview and "8 Jan 2100" not in preview


def test_each_wrong_field_has_its_own_error(admin_client):
    create("new")
    wrong = {
        "cron": "61 * * * *",
        "max_retries": -1,
        "retry_delay": "soon",
        "timeout": "-5s",
        "args": "[",
        "lane": "a\tb",
    }
    page = add(
        admin_client, **wrong, start_at_0="9999-12-31", start_at_1="23:00", end_at_0="2100-03-14", end_at_1="02:30"
    )
    errors = page.context["adminform"].form.errors
    assert errors.keys() == {*wrong, "name", "start_at", "end_at"} and "datetime." not in str(errors)
    assert errors["end_at"] == ["The clocks in America/New_York skip this time."]


def test_a_misspelt_argument_is_named_beside_the_missing_one(admin_client):
    charge = job(name="charge")(lambda order_id: None)
    page = add(admin_client, job_name=charge.name, every="1h", kwargs='{"order": 1}')
    (error,) = page.context["adminform"].form.errors["kwargs"]
    assert "'order_id'" in error and "'order'" in error


@pytest.mark.parametrize(("old", "new", "days"), [("UTC", "Asia/Tokyo", [10, 11]), ("Asia/Tokyo", "UTC", [11, 12])])
def test_the_next_runs_after_a_change_of_zone_are_those_that_happen(admin_client, admin_user, old, new, days):
    with time_machine.travel(datetime(2030, 1, 10, 6, tzinfo=UTC)) as clock:
        admin_client.force_login(admin_user)
        row = create(cron="0 9 * * *", time_zone=old)
        typed = {"id": row.pk, "cron": row.cron, "time_zone": new}
        preview = admin_client.get(f"{ADMIN}schedule/preview/", typed)
        foreseen = [datetime.fromisoformat(at) for at in preview.context["timing"]["upcoming"][:2]]
        assert ("starts at once" in preview.text) == (new == "Asia/Tokyo")
        shown = save(admin_client, row, time_zone=new).context["schedule"]["upcoming"]
        assert datetime.fromisoformat(shown[0]).day == 11
        while Job.objects.count() < 2:
            clock.move_to(Schedule.objects.get().next_run_at)
            firing.fire_due(clusters.get())
    assert list(Job.objects.order_by("scheduled_for").values_list("scheduled_for", flat=True)) == foreseen
    assert [at.day for at in foreseen] == days


def test_the_page_of_one_that_is_due_and_cannot_fire_still_opens(admin_client):
    row = create()
    table(Schedule, "default").update(next_run_at=ago(days=1), misfire="broken")
    assert len(admin_client.get(page_of(row)).context["schedule"]["upcoming"]) == 5


def test_the_last_run_has_its_own_time_and_status(admin_client):
    row = create()
    table(Schedule, "default").update(last_run_at=ago(days=3))
    run = row.trigger()
    response = admin_client.get(f"{ADMIN}schedule/")
    (listed,) = response.context["listing"]["schedules"]
    assert (listed["last_status"], listed["last_instant"]) == ("queued", run.scheduled_for.isoformat())
    assert listed["last_instant"] in response.text and listed["last_run_at"] not in response.text


def test_one_whose_end_has_passed_is_said_to_be_retired_and_a_later_end_revives_it(admin_client):
    assert "it is retired" in said(add(admin_client, every="1h", end_at_0="2020-01-01", end_at_1="00:00"))
    row = Schedule.objects.get()
    assert "no longer retired" in said(save(admin_client, row, end_at_0="2100-01-01"))
    row.refresh_from_db()
    assert row.status == "active" and row.next_run_at
    row.retire()
    assert "still retired" in said(save(admin_client, row, end_at_0="2101-01-01"))


def test_a_backfill_counts_asks_and_makes_just_those(admin_client):
    row = create(cron="0 3 * * *", time_zone="Asia/Tokyo")
    page = backfill(admin_client, row, "2024-05-01T00:00", "2024-05-03T23:00")
    assert "Enqueue 3 runs of daily?" in page.text and "2024-05-01 03:00:00" in page.text
    assert "Enqueue 4 runs" in say_yes(page, end="2024-05-04T23:00").text
    row.backfill(*[datetime(2024, 5, 2, 3, tzinfo=TOKYO)] * 2)
    page = say_yes(page)
    assert "Enqueue 2 runs" in page.text and "1 time in this range has a job" in page.text and Job.objects.count() == 1
    assert said(say_yes(page)) == "Enqueued 2 jobs."


def test_a_backfill_repeats_no_day_that_ran_in_another_zone():
    row, may = create(cron="0 3 * * *", time_zone="UTC"), datetime(2024, 5, 1, tzinfo=UTC)
    row.backfill(may, may + timedelta(days=3))
    row.time_zone = "Asia/Tokyo"
    row.save()
    made = row.backfill(may - timedelta(days=1), may + timedelta(days=3))
    assert [one.scheduled_for for one in made] == [datetime(2024, 5, 4, 3, tzinfo=TOKYO)]


def test_a_backfill_takes_the_ends_of_the_calendar(admin_client):
    row = create(cron="@daily", start_at=ago(days=2))
    assert "Enqueue 2 runs" in backfill(admin_client, row, "0001-01-01T00:00", "9999-12-31T23:59").text
    assert "nothing to backfill" in backfill(admin_client, row, "9999-12-30T00:00", "9999-12-31T23:59").text
    assert "end" in backfill(admin_client, row, "2024-01-02T00:00", "2024-01-01T00:00").context["form"].errors


def test_a_bulk_action_names_each_schedule_with_what_became_of_it(admin_client):
    rows = [create(status, cron="@daily", status=status) for status in ("active", "paused", "retired")]
    page = admin_client.post(ACT, {"action": "pause", "schedule": [row.pk for row in rows]}, follow=True)
    assert said(page).startswith("Paused active. Passed over paused: paused already. Passed over retired: ")


def test_triggering_several_asks_and_tells_of_a_paused_lane(admin_client):
    rows = [create(lane, cron="@daily", lane=lane) for lane in ("open", "shut")]
    lanes.set_paused(clusters.get(), "shut", True)
    page = admin_client.post(ACT, {"action": "trigger", "schedule": [row.pk for row in rows]})
    assert "Trigger 2 schedules?" in page.text and not Job.objects.exists()
    assert said(say_yes(page)) == "Triggered open. Triggered shut, but the job will not run while its lane is paused."


def test_deleting_says_that_its_waiting_jobs_still_run(admin_client):
    (row := create()).trigger()
    assert "1 job of this schedule has not finished" in admin_client.get(f"{ADMIN}schedule/{row.pk}/delete/").text


def test_deleting_reads_only_the_latest_jobs_and_says_that_older_ones_may_wait(admin_client, monkeypatch):
    monkeypatch.setattr(schedules, "COUNT_CAP", 2)
    row = create()
    path, _oldest = f"{ADMIN}schedule/{row.pk}/delete/", row.trigger()
    row.trigger().cancel()
    text = admin_client.get(path).text
    assert "1 job of this schedule has not finished" in text and "Only its latest" not in text
    row.trigger().cancel()
    text = admin_client.get(path).text
    assert "not finished, and" not in text and "Only its latest 2 jobs" in text and "Show its jobs" in text
    row.trigger()
    text = admin_client.get(path).text
    assert "1 job of this schedule has not finished" in text and "Only its latest 2 jobs" in text


def test_one_in_code_says_where_it_is_edited(admin_client):
    schedule(name="in code", every="1h")(job(name="declared")(lambda: None))
    drain()
    assert "on the job <code>declared</code>" in admin_client.get(page_of(Schedule.objects.get())).text
