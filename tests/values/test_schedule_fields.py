"""A timing means the same by whichever way it comes in."""

import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from jobmaster import job, schedule
from jobmaster.exceptions import InvalidSchedule
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules import from_code
from jobmaster.values.options import NEVER
from tests.admin.pages import ADMIN, form_data
from tests.cron.timings import at
from tests.lab import jobs

pytestmark = pytest.mark.django_db(databases="__all__")
START = at("2127-01-01")
# What is written, how it reads, and the zone and second run that it gives.
FORMS = [
    ({"cron": "0 2 * * Sunday"}, "At 02:00, only on Sunday", "UTC", "2127-01-12T02:00"),
    ({"cron": "0 0 1 January *"}, "At 00:00, on day 1 of the month, only in January", "UTC", "2128-01-01"),
    ({"cron": "0 0 12 1/1 * ? *"}, "At 12:00", "UTC", "2127-01-02T12:00"),
    ({"cron": "0 2 * * * # nightly"}, "At 02:00", "UTC", "2127-01-02T02:00"),
    ({"cron": "@every 5m"}, "Every 5 minutes", "UTC", "2127-01-01T00:05"),
    ({"cron": "CRON_TZ=America/New_York 0 9 * * *"}, "At 09:00", "America/New_York", "2127-01-02T14:00"),
    ({"every": "5 minutes"}, "Every 5 minutes", "UTC", "2127-01-01T00:05"),
    ({"every": "5min"}, "Every 5 minutes", "UTC", "2127-01-01T00:05"),
    ({"every": "2 Hours"}, "Every 2 hours", "UTC", "2127-01-01T02:00"),
    ({"every": "1 month"}, "Every month, on day", "UTC", "2127-02-01"),
    ({"every": "1 year"}, "Every 12 months, on day", "UTC", "2128-01-01"),
]


@pytest.fixture(autouse=True)
def _in_utc(settings):
    settings.TIME_ZONE = "UTC"
    clusters.forget()


def command(*arguments):
    call_command("jobmaster", "schedules", *map(str, arguments), "--json", stdout=(output := StringIO()))
    return json.loads(output.getvalue())


@pytest.fixture(params=["model", "decorator", "admin", "import"])
def create(request, tmp_path):
    """Raises if the fields are refused."""

    def model(name, fields):
        Schedule.objects.create(name=name, job_name=jobs.echo.name, start_at=START, **fields)

    def decorator(name, fields):
        schedule(name=name, start_at=START, **fields)(job(name=name)(lambda: None))
        from_code.declare(clusters.get(None))
        from_code.apply(clusters.get(None))

    def admin(name, fields):
        client, url = request.getfixturevalue("admin_client"), f"{ADMIN}schedule/add/"
        typed = {"name": name, "job_name": jobs.echo.name, "start_at_0": "2127-01-01", "start_at_1": "00:00"}
        response = client.post(url, form_data(client.get(url)) | typed | fields)
        if response.status_code != 302:
            raise InvalidSchedule(str(response.context["adminform"].form.errors))

    def from_a_file(name, fields):
        entry = {"name": name, "job_name": jobs.echo.name, "start_at": START.isoformat(), **fields}
        (tmp_path / "file.json").write_text(json.dumps({"schedules": [entry]}))
        command("import", tmp_path / "file.json")

    return {"model": model, "decorator": decorator, "admin": admin, "import": from_a_file}[request.param]


def test_timings_as_people_write_them(create):
    for number, (fields, reading, zone, second_run) in enumerate(FORMS):
        create(f"s{number}", fields)
        saved = Schedule.objects.get(name=f"s{number}")
        assert saved.describe().startswith(reading)
        assert (saved.time_zone or "UTC", saved.upcoming(2)[1]) == (zone, at(second_run)), fields
        assert saved.next_run_at == saved.upcoming(1)[0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"every": "1M"}, "ambiguous"),
        ({"cron": "@every 1M"}, "ambiguous"),
        ({"cron": "@every 5m", "every": "1h"}, "only one of them"),
        ({"cron": "TZ=Asia/Tokyo @daily", "time_zone": "Europe/Berlin"}, "only one of them"),
    ],
)
def test_a_timing_that_could_be_misread_is_refused(create, fields, cause):
    with pytest.raises((InvalidSchedule, CommandError), match=cause):
        create("s", fields)


def test_the_command_reads_them_back():
    for fields, reading, zone, _second_run in FORMS:
        ((name, text),) = fields.items()
        answer = command("next", f"--{name}", text)
        assert (answer["description"].startswith(reading), answer["time_zone"]) == (True, zone), answer
    with pytest.raises(CommandError, match="ambiguous"):
        command("next", "--every", "1M")


def test_saving_only_the_cron_field_keeps_all_that_it_says():
    saved = Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@daily")
    saved.cron = "CRON_TZ=Asia/Tokyo @every 1mo"
    saved.save(update_fields=["cron"])
    assert Schedule.objects.values_list("cron", "every", "time_zone").get() == ("", "1mo", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("cron", "every"),
    [
        ("0 0 */45 * *", ""),
        ("0 9 * * fril,mon#1", ""),
        ("0 0 12 ? * mon", ""),
        ("", "1m"),
        ("", "1h 30m"),
        ("", "3 mo"),
    ],
)
def test_a_schedule_that_the_first_release_stored_keeps_its_cursor(cron, every):
    Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@daily")
    cursor = START + timedelta(seconds=7)
    table(Schedule, "default").update(cron=cron, every=every, cursor_timing=f"{cron}|{every}|", next_run_at=cursor)
    Schedule.objects.get().save()
    assert Schedule.objects.values_list("cron", "every", "next_run_at").get() == (cron, every, cursor)


def test_a_timeout_of_never_comes_in_and_goes_out_as_that_word(create, admin_client):
    with pytest.raises((InvalidSchedule, CommandError), match="singleton key"):
        create("s", {"every": "1h", "timeout": "never"})
    create("s", {"every": "1h", "timeout": "Never", "overlap": "allow"})
    saved = Schedule.objects.get()
    assert saved.timeout.total_seconds() == NEVER
    if not saved.from_code:
        assert form_data(admin_client.get(f"{ADMIN}schedule/{saved.pk}/change/"))["timeout"] == "never"
        assert command("export")["schedules"][0]["timeout"] == "never"
