"""The later migrations can be undone, as for going back to the last release, and applied again."""

import pytest
from django.core.management import call_command
from django.db import connection

from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs.start import start
from jobmaster.store.moves import protocol
from jobmaster.testing import drain
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take
from tests.store.rows import DATABASES, both_databases, coordinate, hourly, old_jobs, rows_of

pytestmark = [both_databases, pytest.mark.direct, pytest.mark.slow]


def everything():
    return [list(table(model, db).order_by("pk").values()) for model in (Job, Schedule) for db in DATABASES]


def test_blocked_and_moving_rows_come_through_a_way_back_and_forth(migrate):
    holder, at_a_limit = jobs.echo.using(concurrency_limit=1, concurrency_key="a:b").enqueue_many([()] * 2)
    running = start(clusters.get(), take())
    dependant = jobs.echo.using(depends_on=holder).enqueue()
    moving, (finished,), schedule = jobs.echo.using(run_after="1d").enqueue(), old_jobs(), hourly()
    migrate()
    source, target = clusters.get(), clusters.get("new")
    with atomic("default"):
        of_jobs = protocol.freeze(Job, source, target, [moving.pk, finished])
        of_schedules = protocol.freeze(Schedule, source, target, [schedule.pk])
    assert protocol.copy(source, of_jobs) and protocol.copy(source, of_schedules)
    before = everything()

    try:
        for db in DATABASES:
            call_command("migrate", "jobmaster", "0001", database=db, verbosity=0)
        with connection.cursor() as cursor:
            marks = [mark for (mark,) in cursor.execute("SELECT blocked_on FROM jobmaster_job ORDER BY id").fetchall()]
            assert marks == [None, "concurrency:a:b", "dependencies", *[f"moving:out:{of_jobs.pk.hex}"] * 2]
            marks = cursor.execute("SELECT moving FROM jobmaster_schedule").fetchall()
            assert marks == [(f"out:{of_schedules.pk.hex}",)]
    finally:
        for db in DATABASES:
            call_command("migrate", database=db, verbosity=0)

    assert everything() == before
    succeed(running)
    coordinate()
    assert rows_of(moving.pk) == [("new", "held")]
    assert {ran.pk for ran in drain()} == {at_a_limit, dependant.pk}
