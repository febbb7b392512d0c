import json
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from jobmaster import Priority
from jobmaster.integrations.celery.beat.tables import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask
from jobmaster.models import Schedule
from jobmaster.testing import drain
from tests.lab import jobs

ADD = "tests.lab.on_celery.tasks.add"
HOUR = timedelta(hours=1)
NEW_YEAR = datetime(2130, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def tables(celery_models, django_db_blocker):
    models = [CrontabSchedule, IntervalSchedule, ClockedSchedule, PeriodicTask]
    with django_db_blocker.unblock(), connection.schema_editor() as editor:
        for model in models:
            editor.create_model(model)
    yield
    with django_db_blocker.unblock(), connection.schema_editor() as editor:
        for model in reversed(models):
            editor.delete_model(model)


@pytest.fixture
def row(tables, app):
    def row(name="it", *, at=None, cron=None, **columns):
        if at:
            columns |= {"clocked": ClockedSchedule.objects.create(clocked_time=at), "one_off": True}
        elif cron:
            columns["crontab"] = CrontabSchedule.objects.create(**cron)
        elif "solar_id" not in columns:
            columns["interval"] = IntervalSchedule.objects.create(every=2, period="hours")
        usual = {"task": ADD, "args": "[1, 2]", "date_changed": timezone.now()}
        return PeriodicTask.objects.create(name=name, **usual | columns)

    return row


def run(*arguments):
    call_command("jobmaster", "schedules", "import-beat", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def changes():
    return {one["name"]: (one["change"], one["note"]) for one in json.loads(run("--json"))["schedules"]}


def test_without_the_tables_it_says_so(app):
    with pytest.raises(CommandError, match="has no table django_celery_beat_periodictask"):
        run()


def test_a_row_becomes_a_schedule_once(row, app):
    cron = {"minute": "0", "hour": "9", "day_of_week": "mon", "day_of_month": "1-7", "timezone": "Asia/Tokyo"}
    options = {"queue": "reports", "priority": 9, "headers": '{"tenant": "acme"}', "expire_seconds": 90}
    row(cron=cron, args="[1]", kwargs='{"y": 2}', start_time=NEW_YEAR, expires=NEW_YEAR.replace(month=3), **options)
    assert "1 created. This was a dry run" in run("--dry-run") and not Schedule.objects.exists()
    assert [changes(), changes()] == [{"it": ("created", "active")}, {"it": ("unchanged", "active")}]
    schedule = Schedule.objects.get()
    assert schedule.upcoming(5) == [NEW_YEAR.replace(day=2), NEW_YEAR.replace(month=2, day=6)]
    job = schedule.trigger()
    assert (job.lane, job.priority, (job.expires_at - job.run_after).seconds) == ("reports", Priority.VERY_LOW, 90)
    assert job.metadata["celery"]["headers"].items() >= {"tenant": "acme", "periodic_task_name": "it"}.items()
    drain()
    assert app.AsyncResult(str(job.pk)).get() == 3


def test_an_interval_goes_on_in_step_with_its_last_run_or_begins_at_its_start(row):
    now = timezone.now()
    row("has run", last_run_at=now - HOUR, start_time=now - 99 * HOUR)
    row("new", date_changed=now)
    row("later", start_time=NEW_YEAR)
    run()
    expected = {"has run": now + HOUR, "new": now + 2 * HOUR, "later": NEW_YEAR}
    assert dict(Schedule.objects.values_list("name", "next_run_at")) == expected
    assert {change for change, _ in changes().values()} == {"unchanged"}


def test_a_one_off_runs_once_however_often_it_is_imported(row):
    clocked = row("clocked", at=timezone.now() + HOUR)
    row("interval", one_off=True)
    row("crontab", cron={"minute": "0"}, one_off=True)
    run()
    assert {one.describe() for one in Schedule.objects.all()} == {"Once"}
    call_command("jobmaster", "schedules", "list", stdout=(listed := StringIO()))
    assert listed.getvalue().count(" once (UTC) ") == 3
    assert len(drain(advance="2d")) == 3
    assert set(changes().values()) == {("unchanged", "retired")}
    assert drain(advance="2d") == []
    ClockedSchedule.objects.filter(pk=clocked.clocked_id).update(clocked_time=NEW_YEAR)
    assert changes()["clocked"] == ("updated", "active")


def test_a_disabled_row_is_paused_and_no_import_ends_a_pause(row):
    row(enabled=False)
    assert changes() == {"it": ("created", "paused")}
    PeriodicTask.objects.update(enabled=True, args="[3, 4]")
    assert changes() == {"it": ("updated", "paused")}


def test_rows_with_nothing_to_run_are_listed_with_the_reason(row, set_up):
    set_up(BEAT_SCHEDULE={"in code": {"task": ADD, "schedule": 60}})
    past = timezone.now() - HOUR
    row("in code", enabled=False)
    row("celery.backend_cleanup", task="celery.backend_cleanup")
    row("done", at=past, enabled=False, last_run_at=past)
    row("just done", at=past, total_run_count=1)
    row("expired", expires=past)
    row("sunrise", solar_id=1, enabled=False)
    assert changes() == {
        "in code": ("left out", "it runs from beat_schedule, though it is disabled here: pause it"),
        "celery.backend_cleanup": ("left out", "no result backend needs it"),
        "done": ("left out", "it has had its one run"),
        "just done": ("left out", "it has had its one run"),
        "expired": ("left out", "it has expired"),
        "sunrise": ("left out", "disabled; a solar schedule cannot be converted"),
    }
    assert not Schedule.objects.exists()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"solar_id": 1}, "a solar schedule cannot be converted"),
        ({"task": "shop.tasks.gone"}, "No job 'shop.tasks.gone'"),
        ({"args": "[1"}, "args: is not JSON"),
        ({"kwargs": "[1]"}, "kwargs: must be a dict, not list"),
        ({"cron": {"hour": "25"}}, "crontab: "),
        ({"cron": {"timezone": "Mars/Olympus"}}, "is not a time zone"),
        ({"at": datetime(2020, 1, 2, tzinfo=UTC)}, "its one run was due at 2020-01-02 00:00 UTC"),
        ({"name": "own"}, "a schedule that did not come from beat has this name"),
    ],
)
def test_a_row_that_cannot_be_converted_is_named_and_holds_up_no_other(row, columns, cause):
    Schedule.objects.create(name="own", job_name=jobs.nothing.name, cron="@daily")
    bad = row(**columns)
    row("good")
    with pytest.raises(CommandError, match=f"will not run:\n  {bad.name}: .*{cause}"):
        run()
    assert dict(Schedule.objects.values_list("name", "job_name")) == {"own": jobs.nothing.name, "good": ADD}
