from datetime import timedelta

import pytest
from django.utils import timezone

import jobmaster
from jobmaster.api import registry
from jobmaster.coordinator.loop import run_once
from jobmaster.exceptions import InvalidSchedule
from jobmaster.models import Declaration, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import from_code
from tests.lab import jobs
from tests.support.waiting import wait_for

SOURCE = "import jobmaster\nfrom tests.lab.jobs import echo\n"


def declare(**crons):
    """As a process with this code would, at each heartbeat."""
    registry.schedules.clear()
    for name, cron in crons.items():
        jobmaster.schedule(name=name, cron=cron)(jobs.echo)
    assert run_once(clusters.get()) == []
    return dict(Schedule.objects.values_list("name", "cron"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron": "61 * * * *"}, "cron"),
        ({"cron": "@daily", "kwargs": {"x": 1}}, "do not fit"),
        ({"cron": "@daily", "timezone": "UTC"}, "timezone: is not a field"),
        ({"cron": "@hourly", "name": "taken"}, "declared twice"),
    ],
)
def test_a_mistake_is_refused_on_import(fields, cause):
    jobmaster.schedule(name="taken", cron="@daily")(jobs.echo)
    with pytest.raises(InvalidSchedule, match=cause):
        jobmaster.schedule(**fields)(jobs.echo)
    with pytest.raises(InvalidSchedule, match="above @job"):
        jobmaster.schedule(cron="@daily")(print)


@pytest.mark.django_db
def test_the_definition_that_appeared_last_wins_while_it_is_declared():
    assert declare(a="@daily") == {"a": "@daily"}
    assert declare(a="@hourly") == {"a": "@hourly"}
    assert declare(a="@daily") == {"a": "@hourly"}
    Declaration.objects.filter(fields__cron="@hourly").update(declared_until=timezone.now() - timedelta(seconds=1))
    assert declare(a="@daily") == {"a": "@daily"}


@pytest.mark.django_db
def test_code_owns_the_definition_and_the_operator_the_pause():
    declare(a="@daily")
    schedule = Schedule.objects.get()
    schedule.pause()
    declare(a="@hourly")
    schedule.refresh_from_db()
    assert (schedule.cron, schedule.status) == ("@hourly", "paused")
    schedule.cron = "@weekly"
    with pytest.raises(InvalidSchedule, match="cron: the schedule is declared in code"):
        schedule.save()


@pytest.mark.django_db
def test_a_later_end_revives_one_that_had_run_out():
    for days, status in ((-1, "retired"), (30, "active")):
        registry.schedules.clear()
        jobmaster.schedule(cron="@daily", end_at=timezone.now() + timedelta(days))(jobs.echo)
        run_once(clusters.get())
        assert Schedule.objects.get().status == status


@pytest.mark.django_db
def test_nothing_retires_while_no_process_has_been_live_for_a_lease():
    declare(a="@daily")
    registry.schedules.clear()
    Declaration.objects.all().delete()
    from_code.retire_undeclared(clusters.get())
    assert Schedule.objects.get().status == "active"


@pytest.mark.slow
def test_a_deploy_that_drops_one_schedule(processes, configure, create, tmp_path):
    configure(WORKER={"CLAIM_LEASE": "2s", "HEARTBEAT_INTERVAL": "200ms"})

    def deploy(*names):
        module = "declares_" + "".join(names)
        lines = "".join(f"jobmaster.schedule(name={name!r}, cron='@yearly')(echo)\n" for name in names)
        (tmp_path / f"{module}.py").write_text(SOURCE + lines)
        return processes.worker(env={"PYTHONPATH": str(tmp_path), "JOBMASTER_IMPORTS": module})

    def states():
        return dict(Schedule.objects.values_list("name", "status"))

    old = deploy("A", "B")
    wait_for(lambda: states() == {"A": "active", "B": "active"})
    run = Schedule.objects.get(name="A").trigger()
    Schedule.objects.get(name="B").pause()
    create("C", cron="@yearly")
    old.stop()
    deploy("B")
    wait_for(lambda: states()["A"] == "retired")
    assert states() == {"A": "retired", "B": "paused", "C": "active"}
    assert list(Schedule.objects.get(name="A").jobs.all()) == [run]
    deploy("A", "B")
    wait_for(lambda: states() == {"A": "active", "B": "paused", "C": "active"})
