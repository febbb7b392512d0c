"""The manual's worked examples, step by step."""

from datetime import timedelta

import pytest

import jobmaster
from jobmaster.models import Cluster, Job, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.upkeep import forwarding
from jobmaster.testing import drain
from tests.lab.jobs import nothing
from tests.store.rows import both_databases, coordinate, hourly
from tests.store.schedules.conftest import create, fire_at, travel  # noqa: F401
from tests.support.examples import examples_of
from tests.support.processes import ROOT


def times(jobs):
    return [f"{job.scheduled_for:%H:%M}" for job in jobs]


@pytest.mark.parametrize(
    ("misfire", "runs", "missed"),
    [("latest", ["12:00"], 2), ("skip", [], 3), ("catch_up", ["10:00", "11:00", "12:00"], 0)],
)
def test_an_hourly_schedule_after_a_morning_without_workers(create, travel, fire_at, misfire, runs, missed):  # noqa: F811
    travel("2027-03-01T09:30Z")
    schedule = create(cron="0 * * * *", misfire=misfire)
    fire_at("2027-03-01T12:20Z")
    assert times(drain()) == runs
    assert sum(job.metadata["missed"]["count"] for job in schedule.jobs.filter(status="skipped")) == missed


@pytest.mark.parametrize(
    ("rules", "beside_it", "after_it"),
    [
        ({"overlap": "skip"}, [], []),
        ({"overlap": "queue"}, [], ["09:20"]),
        ({"overlap": "queue", "misfire": "catch_up"}, [], ["09:10", "09:20"]),
        ({"overlap": "allow"}, ["09:10", "09:20"], []),
    ],
)
def test_a_run_that_outlasts_two_instants(create, travel, fire_at, rules, beside_it, after_it):  # noqa: F811
    travel("2027-03-01T08:55Z")
    create(cron="*/10 * * * *", **rules)
    fire_at("2027-03-01T09:00Z")
    long_run = Job.objects.get()
    table(Job, "default").update(status="running")
    ran = []
    for moment in ("09:10", "09:20"):
        fire_at(f"2027-03-01T{moment}Z")
        ran += drain()
    assert times(ran) == beside_it
    travel("2027-03-01T09:25Z")
    table(Job, "default").filter(pk=long_run.pk).update(status="succeeded")
    assert times(drain(advance="1m")) == after_it


@both_databases
def test_moving_the_jobs_to_a_database_of_their_own(settings):
    def deploy(code):
        exec(code.replace('"jobs"', '"other"'), given := {})
        settings.JOBMASTER = given["JOBMASTER"]

    def edit(**fields):
        source = Cluster.objects.get_or_create(name="default")[0]
        vars(source).update(fields)
        source.save()

    with_target, with_new_default = [c for c in examples_of(ROOT / "docs" / "clusters.md") if "roomy" in c]
    mail, reminder, schedule = nothing.enqueue(), nothing.using(run_after=timedelta(weeks=1)).enqueue(), hourly()
    deploy(with_target)
    edit(migrate_to="roomy")
    new = nothing.enqueue()
    coordinate()
    drain()
    assert forwarding.remaining(clusters.get()).is_done
    assert [jobmaster.get_job(job.pk).cluster for job in (mail, reminder, new)] == ["default", "roomy", "roomy"]
    assert Schedule.objects.in_cluster("roomy").get().pk == schedule.pk
    deploy(with_new_default)
    edit(migrate_to="", mode="archived")
    assert clusters.get("default").is_archived
    assert (nothing.enqueue().cluster, jobmaster.get_job(mail.pk).status) == ("roomy", "succeeded")
