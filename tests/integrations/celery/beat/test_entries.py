from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule
from django.core import checks

import jobmaster
from jobmaster import Priority
from jobmaster.api import registry
from jobmaster.models import Job, Schedule
from jobmaster.testing import drain
from tests.lab import jobs
from tests.support.waiting import wait_for

TASKS = "tests.lab.on_celery.tasks"
ADD = {"task": f"{TASKS}.add", "schedule": 60, "args": (1, 2)}


class OnlyWhenItRains(crontab):
    pass


def fields_of(set_up, **entry):
    set_up(BEAT_SCHEDULE={"it": ADD | entry})
    return registry.schedules["it"]


def test_each_occurrence_is_a_call_of_the_task_with_an_id_of_its_own(app, set_up):
    entry = {"task": f"{TASKS}.add", "schedule": timedelta(hours=1), "args": (Decimal(1),), "kwargs": {"y": 2}}
    set_up(BEAT_SCHEDULE={"hourly": entry}, TASK_ROUTES={})
    ran = drain(advance="2h")
    assert [app.AsyncResult(str(job.pk)).get() for job in ran] == [Decimal(3)] * 2
    stored = Schedule.objects.get()
    assert (stored.name, stored.from_code, stored.overlap, {job.lane for job in ran}) == (
        "hourly",
        True,
        "allow",
        {"celery"},
    )


def test_a_crontab_needs_both_days_in_celerys_zone(app, set_up, monkeypatch):
    monkeypatch.setattr(app, "timezone", jobmaster.cron.parse_zone("Asia/Tokyo"))
    fields_of(set_up, schedule=crontab(0, 9, "mon", "1-7"))
    drain()
    new_year = datetime(2030, 1, 1, tzinfo=UTC)
    assert Schedule.objects.get().upcoming(2, new_year) == [new_year.replace(day=7), new_year.replace(month=2, day=4)]


@pytest.mark.parametrize(
    ("entry", "timing"),
    [
        ({"schedule": 30}, {"every": "30s"}),
        ({"schedule": 1.5}, {"every": "1s500ms"}),
        ({"schedule": schedule(timedelta(days=2))}, {"every": "2d"}),
        ({"schedule": 5400, "relative": True}, {"every": "1h", "start_at": datetime(2001, 1, 1, tzinfo=UTC)}),
        ({"schedule": schedule(timedelta(days=1), relative=True)}, {"cron": "0 0 * * *"}),
    ],
)
def test_intervals(set_up, entry, timing):
    assert fields_of(set_up, **entry).items() >= timing.items()


def test_options_reach_the_job_and_the_task(app, set_up, ledger):
    link = app.signature(f"{TASKS}.length")
    options = {"queue": "reports", "priority": 9, "expires": 45, "time_limit": 20, "serializer": "json", "link": link}
    fields_of(set_up, task=f"{TASKS}.echo", args=["four"], options=options | {"headers": {"tenant": "acme"}})
    job, _ = drain(advance="1m")
    assert (job.lane, job.priority, job.timeout.seconds) == ("reports", Priority.VERY_LOW, 20)
    assert (job.expires_at - job.scheduled_for).seconds == 45
    assert job.metadata["celery"]["headers"]["tenant"] == "acme"
    assert ledger.labels("length") == [4]


@pytest.mark.parametrize(("seconds", "misfire", "expires"), [(0, "skip", None), (3600, "latest", timedelta(hours=1))])
def test_a_starting_deadline_drops_late_runs(set_up, seconds, misfire, expires):
    set_up(BEAT_CRON_STARTING_DEADLINE=seconds)
    fields = fields_of(set_up, schedule=crontab(0))
    assert (fields["misfire"], fields["expires"]) == (misfire, expires)


def test_add_periodic_task_counts_and_an_unnamed_one_does_not_show_its_arguments(app, set_up):
    set_up(BEAT_SCHEDULE={})
    log_in = app.tasks[f"{TASKS}.log_in"]
    app.add_periodic_task(10, log_in.s("ann", "hunter2"))
    app.add_periodic_task(10, log_in.s("bob", "hunter2"))
    app.add_periodic_task(crontab(0), log_in.s("cy", "hunter2").set(queue="slow"), name="named", expires=5)
    drain()
    assert [(one.name, one.args[0], one.lane) for one in Schedule.objects.order_by("name")] == [
        ("named", "cy", "slow"),
        (f"{log_in.name} #1", "ann", ""),
        (f"{log_in.name} #2", "bob", ""),
    ]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"schedule": OnlyWhenItRains()}, "schedule: a OnlyWhenItRains cannot be converted"),
        ({"schedule": "0 9 * * *"}, "schedule: a str cannot be converted"),
        ({"schedule": 0.2}, "every: must be at least 1 second"),
        ({"schedule": timedelta(days=7), "relative": True}, "relative: "),
        ({"task": "shop.tasks.gone"}, "task: 'shop.tasks.gone' is not registered"),
        ({"task": "celery.chain"}, "task: a chain or a group is no task"),
        ({"args": [BeatLazyFunc(print)]}, "args: a BeatLazyFunc"),
        ({"kwargs": {"x": object()}}, "kwargs: Object of type object"),
        ({"options": {"countdown": 5}}, "options: a schedule has no countdown"),
        ({"options": {"time_limit": "soon"}}, "is not a duration"),
        ({"arg": [1]}, "arg: is not a key of an entry"),
    ],
)
def test_what_cannot_be_converted_is_named_in_an_error(set_up, caplog, entry, cause):
    set_up(BEAT_SCHEDULE={"good": ADD, "bad": ADD | entry})
    (error,) = [message for message in checks.run_checks(databases=[]) if message.id == "jobmaster_celery.E001"]
    assert error.is_serious() and error.msg.startswith("The entry 'bad' of beat_schedule will not run: ")
    assert cause in error.msg and caplog.messages.count(error.msg) == 1
    assert list(registry.schedules) == ["good"]


def test_an_entry_does_not_take_the_place_of_another_schedule(set_up, caplog):
    jobmaster.schedule(name="taken", every="1h")(jobs.nothing)
    set_up(BEAT_SCHEDULE={"taken": ADD})
    assert registry.schedules["taken"]["job_name"] == jobs.nothing.name
    assert "another schedule has this name" in caplog.text


def test_a_result_backend_that_does_not_purge_itself_gets_beats_cleanup(app, set_up, monkeypatch):
    set_up()
    assert not registry.schedules
    monkeypatch.setattr(app.backend, "supports_autoexpire", False)
    set_up(RESULT_BACKEND="django-db")
    assert registry.schedules["celery.backend_cleanup"]["cron"] == "0 4 * * *"


@pytest.mark.slow
def test_runs_overlap_on_a_real_worker(worker, ledger):
    entry = {"task": f"{TASKS}.wait_late", "schedule": 1, "args": ["go"]}
    worker(CELERY_BEAT_SCHEDULE={"often": entry})
    wait_for(lambda: len(ledger.labels()) >= 2)
    ledger.open("go")
    wait_for(lambda: Job.objects.filter(status="succeeded", schedule__name="often").count() >= 2)
