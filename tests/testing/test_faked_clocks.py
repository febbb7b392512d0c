from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

import freezegun
import pytest
import time_machine

from jobmaster.models import Job, Schedule
from jobmaster.store.db import clock
from jobmaster.testing import drain
from tests.lab import jobs

PAST, FUTURE = datetime(2020, 1, 1, 6, tzinfo=UTC), datetime(2090, 1, 1, 6, tzinfo=UTC)
HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)
FAKES = {
    "time-machine, ticking": time_machine.travel,
    "time-machine, frozen": lambda moment: time_machine.travel(moment, tick=False),
    "freezegun, ticking": lambda moment: freezegun.freeze_time(moment, tick=True),
    "freezegun, frozen": freezegun.freeze_time,
}


@pytest.fixture(params=FAKES)
def fake(request, db):
    """Gives the function that moves the clock."""

    @contextmanager
    def fake(moment):
        with FAKES[request.param](moment) as traveller:
            yield traveller.move_to

    return fake


def results(*arguments, **options):
    return [one.result for one in drain(*arguments, **options)]


@pytest.mark.parametrize("start", [PAST, FUTURE], ids=["past", "future"])
def test_jobs_follow_the_clock_forwards_and_back_and_advance_adds_to_it(fake, start):
    with fake(start) as move_to:
        jobs.echo.enqueue("now")
        jobs.echo.using(run_after="1h").enqueue_many([("delayed",)])
        jobs.echo.using(run_after=start + 2 * HOUR).enqueue("dated")
        jobs.echo.using(run_after="3h").enqueue("last")
        move_to(start - HOUR)
        assert results() == []
        move_to(start + 59 * MINUTE)
        assert results() == ["now"]
        move_to(start + 61 * MINUTE)
        assert results() == ["delayed"]
        assert results("1h") == ["dated"]
        move_to(start + 121 * MINUTE)
        assert results() == ["last"]
    for job in Job.objects.all():
        assert start <= job.created_at < start + MINUTE < job.finished_at < start + 4 * HOUR


def test_schedules_retries_and_rates_follow_it_too(fake):
    with fake(PAST) as move_to:
        schedule = Schedule.objects.create(name="daily", job_name=jobs.echo.name, args=["daily"], cron="0 7 * * *")
        jobs.echo.using(rate_limit="1/h").enqueue_many([(1,), (2,)])
        failing = jobs.fail.using(retry_delay="1h").enqueue(times=1)
        assert len(drain(raise_errors=False)) == 2
        move_to(PAST + 61 * MINUTE)
        assert len(drain()) == 3
    assert Job.objects.get(pk=failing.pk).status == "succeeded"
    assert schedule.jobs.get().scheduled_for == PAST + HOUR


def test_a_job_enqueued_on_the_real_clock_is_due_on_a_later_one(fake):
    jobs.echo.using(run_after="1d").enqueue(1)
    with fake(FUTURE):
        assert results() == [1]
    assert clock.faked() is None


def test_a_mock_of_djangos_now_is_followed(db):
    jobs.echo.using(run_after="1d").enqueue(1)
    with mock.patch("django.utils.timezone.now", return_value=FUTURE):
        assert results() == [1]
