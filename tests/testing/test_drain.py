import logging
from datetime import date, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone, translation

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidPayload
from jobmaster.models import Job, Schedule
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain, draining
from tests.lab import jobs
from tests.lab.models import Note

pytestmark = pytest.mark.usefixtures("either_db")


def results(ran):
    return [one.result for one in ran]


def test_the_payload_makes_the_round_trip():
    jobs.echo.enqueue((date(2027, 1, 2), Decimal("1.10")))
    (done,) = drain()
    assert (done.status, done.attempts, done.result) == ("succeeded", 1, [date(2027, 1, 2), Decimal("1.10")])
    assert drain() == []


def test_jobs_run_by_priority_then_in_order_and_so_do_those_they_enqueue(run):
    jobs.echo.using(priority="low").enqueue("low")
    jobs.echo.enqueue("first")
    run(lambda: jobs.echo.enqueue("child") and "parent")
    jobs.echo.using(priority="critical", lane="mail").enqueue("critical")
    assert results(drain()) == ["critical", "first", "parent", "child", "low"]


@pytest.mark.usefixtures("nothing_shared")
def test_middleware_wraps_each_attempt(configure):
    configure(MIDDLEWARE=[lambda context, call_next: [context.name, call_next()]])
    jobs.echo.enqueue(1)
    assert results(drain()) == [["tests.lab.jobs.echo", 1]]


def test_the_jobs_exception_is_raised_once_its_failure_is_stored():
    failing, behind = jobs.fail.using(max_retries=0).enqueue(), jobs.echo.enqueue()
    with pytest.raises(ValueError, match="boom"):
        drain()
    failing.refresh_from_db()
    assert (failing.status, failing.failures.count()) == ("failed", 1)
    assert drain() == [behind]


def test_retries_wait_for_their_time_and_each_attempt_is_returned():
    jobs.fail.using(retry_delay="1h").enqueue(times=2)
    assert [(one.attempts, one.status) for one in drain("59m", raise_errors=False)] == [(1, "held")]
    assert [(one.attempts, one.status) for one in drain("2h", raise_errors=False)] == [(2, "held"), (3, "succeeded")]


def test_retry_and_snooze_are_not_raised(run):
    def steer():
        attempt = jobmaster.current_context().attempt
        if attempt < 3:
            raise jobmaster.Snooze("1m") if attempt == 1 else jobmaster.Retry(delay="1m")

    run(steer, max_retries=1)
    assert [one.status for one in drain("3m")] == ["queued", "queued", "succeeded"]


def test_dependants_and_failure_handlers_run():
    failing = jobs.fail.using(max_retries=0, on_failure=jobs.echo).enqueue()
    jobs.echo.using(depends_on=failing, allow_failed_dependencies=True).enqueue("summary")
    assert set(results(drain(raise_errors=False))) == {None, "summary", failing.pk}


def test_a_concurrency_limit_lets_all_through_in_turn():
    jobs.echo.using(concurrency_limit=1).enqueue_many((number,) for number in range(3))
    assert results(drain()) == [0, 1, 2]


def test_a_rate_limit_holds_jobs_until_time_has_passed():
    jobs.echo.using(rate_limit="2/h").enqueue_many((number,) for number in range(7))
    assert results(drain()) == [0, 1]
    assert drain("50m") == []
    assert results(drain("11m")) == [2, 3]
    assert results(drain("2h")) == [4, 5, 6]


def test_a_paused_lane_and_an_unknown_name_are_left_alone():
    jobs.echo.using(lane="mail").enqueue()
    lanes.set_paused(clusters.get(), "mail", True)
    Job.objects.create(name="nobody.knows")
    assert drain("1h") == []


def test_arguments_that_no_longer_fit_are_reported():
    table(Job, "default").bulk_create([Job(cluster="default", name=jobs.echo.name, args=[1, 2])])
    with pytest.raises(InvalidPayload, match="do not fit"):
        drain()


def test_each_instant_of_a_schedule_has_its_turn():
    schedule = Schedule.objects.create(name="tick", job_name=jobs.echo.name, every="1h", misfire="skip")
    assert drain() == []
    instants = [one.scheduled_for for one in drain("3h")]
    assert instants == [schedule.next_run_at + timedelta(hours=hours) for hours in range(3)]


def test_a_code_schedule_fires():
    @jobmaster.schedule(cron="0 7 * * *", time_zone="Asia/Tokyo")
    @job(takes_context=True)
    def report(context):
        return context.scheduled_for.hour

    assert results(drain("2d")) == [7, 7]
    assert results(drain("1d")) == [7]


def test_a_delay_counts_from_the_advanced_clock():
    drain("1d")
    jobs.echo.using(run_after="1h").enqueue(1)
    assert drain("59m") == []
    assert results(drain("1m")) == [1]
    assert clock.ahead() == timedelta(days=1, hours=1)


def test_an_async_job_sees_the_tests_rows(ledger):
    Note.objects.create(text="from the test")
    jobs.mark_async.enqueue()
    assert results(drain()) == [1]


def test_info_logs_and_progress_are_stored():
    level, handlers = logging.root.level, list(logging.root.handlers)
    jobs.talk.enqueue(lines=2)
    (done,) = drain()
    assert sorted(done.logs.values_list("message", flat=True)) == ["line 0", "line 1"]
    assert done.progress == {"done": 2, "total": 2, "message": "step 1"}
    assert (logging.root.level, logging.root.handlers) == (level, handlers)


def test_a_project_that_sets_up_the_root_logger_keeps_its_level(settings, monkeypatch):
    # Not an override, upon which Django 6.1 sets logging up anew for all later tests.
    monkeypatch.setitem(settings.LOGGING, "root", {"handlers": ["console"], "level": "WARNING"})
    jobs.talk.enqueue()
    assert not drain()[0].logs.exists()


def test_the_test_and_the_job_each_keep_their_zone_and_language():
    jobs.litter.enqueue("locale")
    jobs.inspect_surroundings.enqueue()
    with timezone.override("Europe/Paris"), translation.override("fr"):
        seen = drain()[1].result
        assert (timezone.get_current_timezone_name(), translation.get_language()) == ("Europe/Paris", "fr")
    assert (seen["zone"], seen["language"], jobmaster.current_context()) == ("UTC", "en-us", None)


def test_a_job_that_never_ends_is_named(run, monkeypatch):
    def again():
        raise jobmaster.Snooze(0)

    monkeypatch.setattr(draining, "_MOST_ATTEMPTS", 5)
    run(again)
    with pytest.raises(RuntimeError, match=r"gave up after 5 attempts.*again"):
        drain()
