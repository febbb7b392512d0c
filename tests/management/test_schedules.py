import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.management import CommandError

from jobmaster import job, schedule
from jobmaster.models import Job, Schedule
from jobmaster.testing import drain
from jobmaster.values import bounds
from jobmaster.values.schedule_fields import DEFINING_FIELDS
from tests.lab import jobs

pytestmark = pytest.mark.django_db(databases="__all__")
ENTRY = {"name": "nightly", "job_name": jobs.echo.name, "cron": "0 3 * * *", "time_zone": "Asia/Tokyo"}


@pytest.fixture
def load(run, tmp_path):
    def load(content, *options):
        if isinstance(content, list):
            content = {"version": 1, "schedules": content}
        path = tmp_path / "schedules.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return {one["name"]: one["change"] for one in run("schedules", "import", path, "--json", *options)["schedules"]}

    return load


def test_operating_a_schedule_by_name_in_whichever_cluster(run, configure):
    configure(CLUSTERS={"far": {"DATABASE": "other"}})
    Schedule.objects.create(**ENTRY, cluster="far")
    assert "0 3 * * * (Asia/Tokyo)" in run("schedules", "list", "--cluster", "far")
    assert [at[10:] for at in run("schedules", "next", "nightly", "--count", 2, "--json")["upcoming"]] == [
        "T03:00:00+09:00"
    ] * 2
    assert run("schedules", "pause", "nightly") == "nightly is paused.\n"
    assert "Its next run is in" in run("schedules", "resume", "nightly")
    assert "Backfilled 1 run" in run("schedules", "backfill", "nightly", "2024-05-01", "2024-05-01 04:00")
    assert Job.objects.using("other").get().scheduled_for == datetime(2024, 4, 30, 18, tzinfo=UTC)
    assert Job.objects.using("other").filter(pk=run("schedules", "trigger", "nightly").strip()).exists()

    Schedule.objects.create(**ENTRY)
    with pytest.raises(CommandError, match="name the cluster"):
        run("schedules", "trigger", "nightly")


def test_an_export_comes_back_whole_and_without_code_schedules(run, load):
    schedule(name="in code", every="1h")(job(name="declared")(lambda: None))
    drain()
    options = {"priority": "high", "timeout": "90s", "retry_delay": ["1s", "1m"], "max_retries": 0, "max_catch_up": 0}
    Schedule.objects.create(**ENTRY, **options, kwargs={"value": Decimal("1.50")}, status="paused", misfire="catch_up")
    interval = Schedule.objects.create(name="interval", job_name=jobs.echo.name, every="7h", args=["é"])
    before = Schedule.objects.values(*DEFINING_FIELDS, "status").get(name="nightly")
    exported = run("schedules", "export")
    assert load(exported) == {"interval": "unchanged", "nightly": "unchanged"}
    Schedule.objects.filter(from_code=False).delete()
    assert load(exported) == {"interval": "created", "nightly": "created"}
    assert Schedule.objects.values(*DEFINING_FIELDS, "status").get(name="nightly") == before
    assert Schedule.objects.get(name="interval").next_run_at == interval.next_run_at


def test_an_import_updates_by_name_keeps_a_pause_and_can_be_tried_first(load):
    Schedule.objects.create(**ENTRY).pause()
    changed = [ENTRY | {"cron": "@hourly"}]
    assert load(changed, "--dry-run") == {"nightly": "updated"} and Schedule.objects.get().cron == ENTRY["cron"]
    load(changed)
    assert Schedule.objects.values_list("cron", "status").get() == ("@hourly", "paused")


def test_an_import_works_with_cron_disabled(load, configure):
    configure(CRON={"ENABLED": False})
    assert load([ENTRY]) == {"nightly": "created"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, encoding):
    load([ENTRY | {"max_retries": 2, "max_catch_up": 3}])
    typed = {f" {key.title()}": f" {value} " for key, value in ENTRY.items()} | {"misfire": "Latest", "lane": None}
    text = json.dumps(
        {"version": 1.0, "schedules": [typed | {"max_retries": "2", "max_catch_up": 3.0}]}, indent=2
    ).replace("\n", "\r\n")
    assert load(text.encode(encoding)) == {"nightly": "unchanged"}


def test_one_bad_entry_stops_all_and_each_fault_is_named(load):
    entries = [ENTRY, ENTRY, ENTRY | {"name": "b", "cron": "61 * * * *"}, ENTRY | {"name": "c", "corn": "x"}, 5]
    with pytest.raises(CommandError) as refusal:
        load(entries)
    starts = ["Nothing was", "entry 2 (nightly): name:", "entry 3 (b): cron:", "entry 4 (c): corn:", "entry 5: must be"]
    assert [
        line.strip()[: len(start)] for line, start in zip(str(refusal.value).split("\n"), starts, strict=True)
    ] == starts
    assert not Schedule.objects.exists()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[]", "must be an object"),
        ({"version": 2, "schedules": []}, "version 2"),
    ],
)
def test_a_file_that_is_not_ours_is_refused(load, content, complaint):
    with pytest.raises(CommandError, match=complaint):
        load(content)


def test_a_file_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(bounds, "IMPORT_BYTES", 10)
    with pytest.raises(CommandError, match="over the limit"):
        load([ENTRY])
