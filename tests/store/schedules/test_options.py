import json
from datetime import UTC, datetime, timedelta
from io import BytesIO

import pytest

from jobmaster import job, schedule
from jobmaster.exceptions import InvalidSchedule
from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import import_export
from jobmaster.testing import drain
from tests.lab import jobs

pytestmark = pytest.mark.django_db
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def create(**fields):
    return Schedule.objects.create(**{"name": "it", "job_name": jobs.echo.name, "time_zone": "UTC"} | fields)


@pytest.mark.parametrize(
    ("cron", "days", "words"),
    [
        ("0 9 1-7 * mon", ["01-07", "02-04", "03-04"], "At 09:00, between day 1 and 7 of the month, only on Monday"),
        ("0 9 13 * 5", ["09-13", "12-13", "06-13"], "At 09:00, on day 13 of the month, only on Friday"),
        (
            "0 9 l * sat-sun",
            ["03-31", "06-30", "08-31"],
            "on the last day of the month, only on Saturday through Sunday",
        ),
    ],
)
def test_a_day_must_match_both_fields(cron, days, words):
    both = create(cron=cron, match_both_days=True)
    assert [f"{instant:%m-%d}" for instant in both.upcoming(3, NEW_YEAR)] == days
    assert words in both.describe()
    assert ", or " in create(name="either", cron=cron).describe()


def test_asking_for_both_days_retimes_a_schedule():
    it = create(cron="0 9 13 * fri", start_at=NEW_YEAR.replace(year=2130))
    assert f"{it.next_run_at:%a %d}" == "Fri 06"
    it.match_both_days = True
    it.save()
    assert f"{it.next_run_at:%a %d}" == "Fri 13"


def test_days_that_never_meet_are_refused_in_code_too():
    with pytest.raises(InvalidSchedule, match="never fires"):
        schedule(cron="0 9 1-7 * mon#2", match_both_days=True)(jobs.echo)


def test_its_jobs_get_its_expiry_and_its_tags_as_they_are_written():
    @schedule(every="1h", kwargs={"api_token": "hunter2"}, expires="10m", tags=["{api_token}"])
    @job(name="report", expires="1d", tags="reports")
    def report(api_token): ...

    (ran,) = drain(advance="1h")
    assert ran.expires_at - ran.scheduled_for == timedelta(minutes=10)
    assert Job.objects.tagged("{api_token}").get().tags == ["reports", "{api_token}"]


def test_they_are_exported_only_where_they_are_set_and_come_back():
    create(name="plain", cron="@daily")
    create(cron="0 9 13 * fri", match_both_days=True, expires="90m", tags=[" a ", "b"])
    entries = list(import_export.export(clusters.get()))
    assert {key: value for key, value in entries[0].items() if key not in entries[1]} == {
        "match_both_days": True,
        "expires": "1h30m",
        "tags": ["a", "b"],
    }
    Schedule.objects.all().delete()
    import_export.import_file(BytesIO(json.dumps({"version": 1, "schedules": entries}).encode()))
    assert list(import_export.export(clusters.get())) == entries


@pytest.mark.parametrize(("field", "value"), [("expires", NEW_YEAR), ("tags", [1]), ("match_both_days", "perhaps")])
def test_a_bad_value_names_its_field(field, value):
    with pytest.raises(InvalidSchedule, match=f"^{field}: "):
        create(cron="@daily", **{field: value})
