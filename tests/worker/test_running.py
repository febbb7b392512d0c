"""A real worker, on a good day."""

import logging
import os
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import django
import pytest
from django.db import transaction

import jobmaster
from jobmaster import Priority, job
from jobmaster.models import Job, PublishedJob, Tally, Worker
from jobmaster.store.cluster import clusters, folding, lanes
from jobmaster.store.db.transactions import table
from jobmaster.values import bounds
from tests.lab import jobs
from tests.lab.models import Note
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished


def test_a_job_runs_and_its_result_comes_back_typed(processes):
    value = {"on": date(2027, 1, 2), "id": uuid4(), "price": Decimal("1.10"), "at": datetime.now(UTC), "é": [1.5, None]}
    echo = jobs.echo.enqueue(value)
    output = processes.burst().output
    echo.refresh_from_db()
    assert (echo.status, echo.result, echo.attempts, echo.error) == ("succeeded", value, 1, "")
    assert echo.created_at <= echo.started_at <= echo.finished_at
    assert "tests.lab.jobs.echo" in output.split("Jobs:")[1].split("\n")[0]
    assert f"tests.lab.jobs.echo {echo.pk} succeeded in" in output
    assert not Worker.objects.exists()


@pytest.mark.slow
def test_thousands_of_jobs_each_run_once_on_two_workers(processes, ledger):
    processes.worker()
    processes.worker()
    jobs.mark.enqueue_many((number,) for number in range(2000))
    # These have their starts recorded.
    jobs.mark.using(max_retries=0).enqueue_many((number,) for number in range(2000, 3000))
    wait_until_finished(Job.objects)
    assert sorted(ledger.labels()) == list(range(3000))
    assert {(one.status, one.attempts, one.result == one.args[0]) for one in Job.objects.all()} == {
        ("succeeded", 1, True)
    }
    tallies = Tally.objects.filter(outcome="succeeded", span__in=[folding.FRESH, folding.ALL_TIME])
    assert sum(tallies.values_list("count", flat=True)) == 3000


def test_a_slow_views_job_sees_the_views_rows(processes):
    processes.worker()
    with transaction.atomic():
        reader = jobs.read_notes.enqueue()
        time.sleep(0.3)  # Three polls, in which the job must not be seen.
        Note.objects.create(text="written after enqueueing")
    assert wait_for_status(reader, "succeeded").result == ["written after enqueueing"]


def test_an_async_job_can_use_the_orm(processes):
    Note.objects.create()
    counter = jobs.mark_async.enqueue()
    processes.burst()
    assert wait_for_status(counter, "succeeded").result == 1


def test_an_exception_spends_retries_and_each_is_recorded(processes):
    flaky, doomed = jobs.fail.enqueue(times=2), jobs.fail.using(max_retries=1).enqueue(message="bad\x1b[2J")
    output = processes.burst().output
    assert wait_for_status(flaky, "succeeded").result == 3
    assert (flaky.error, [failure.attempt for failure in flaky.failures.all()]) == ("", [1, 2])
    assert (wait_for_status(doomed, "failed").attempts, doomed.error) == (2, "ValueError: bad\x1b[2J")
    assert "raise ValueError(message)" in doomed.failures.last().traceback
    assert "execution.py" not in doomed.failures.last().traceback
    assert f"ERROR   tests.lab.jobs.fail {doomed.pk} failed for good on attempt 2: ValueError: bad\\x1b[2J" in output
    assert "\x1b" not in output


def test_final_failures_reach_the_admins_by_mail(processes, tmp_path):
    jobs.fail.using(max_retries=1).enqueue()
    jobs.die.using(max_retries=0).enqueue()
    mail = {
        "EMAIL_BACKEND": "django.core.mail.backends.filebased.EmailBackend",
        "EMAIL_FILE_PATH": str(tmp_path / "mail"),
    }
    processes.burst(ADMINS=[["", "admin@example.com"]] if django.VERSION < (6,) else ["admin@example.com"], **mail)
    sent = "".join(path.read_text() for path in (tmp_path / "mail").iterdir())
    assert sent.count("Subject: [Django] ERROR") == 2


def test_start_progress_and_logs_show_while_it_runs(processes, ledger):
    processes.worker()
    talker = jobs.talk.enqueue(3, gate="go")
    wait_for_status(talker, "running")
    wait_for(lambda: talker.refresh_from_db() or talker.progress == {"done": 3, "total": 3, "message": "step 2"})
    wait_for(lambda: talker.logs.count() == 3)
    ledger.open("go")
    assert wait_for_status(talker, "succeeded").attempts == 1
    assert [(log.level, log.logger, log.message) for log in talker.logs.all()] == [
        (logging.INFO, "tests.lab.jobs", f"line {number}") for number in range(3)
    ]


def test_logs_are_capped_for_each_job(processes):
    talker = jobs.talk.enqueue(bounds.LOG_LINES * 3)
    processes.burst()
    assert talker.logs.count() == bounds.LOG_LINES
    assert "No more is stored" in talker.logs.last().message
    assert wait_for_status(talker, "succeeded").progress["done"] == bounds.LOG_LINES * 3


def test_a_secret_argument_is_in_no_error_traceback_or_log(processes):
    login = jobs.log_in.enqueue("ada", {"db": {"password": "hunter2\\x"}}, "tok-12345")
    output = processes.burst().output
    failure = wait_for_status(login, "failed").failures.get()
    stored = [login.error, failure.error, failure.traceback, login.logs.get().message]
    ours = [line for line in output.splitlines() if "Logging in with" not in line]
    assert all("********" in text for text in stored)
    assert not [text for text in stored + ours if "hunter2" in text or "tok-12345" in text]


@pytest.mark.parametrize(
    ("kind", "cause"), [("object", "is a object"), ("nan", "NaN"), ("nul", "NUL"), ("huge", "MAX_MESSAGE_BYTES")]
)
def test_an_unstorable_result_is_explained_and_not_run_again(processes, ledger, kind, cause):
    odd = jobs.unstorable.enqueue(kind)
    processes.burst()
    assert wait_for_status(odd, "succeeded").result is None
    assert cause in odd.error
    assert ledger.labels() == [kind]


@pytest.mark.slow
def test_urgent_work_goes_first_and_none_starves(processes, ledger):
    for priority in (Priority.VERY_LOW, Priority.CRITICAL):
        jobs.mark.using(priority=priority).enqueue_many([{"label": priority.label.lower(), "seconds": 0.01}] * 64)
    processes.burst("--processes", 1)
    order = ledger.labels()
    assert order[:10] == ["critical"] * 10
    assert 1 <= order[:50].count("very low") <= 4


def test_each_lane_has_slots_of_its_own(processes, ledger):
    processes.worker("--lane", "slow:1", "--lane", "default")
    slow = [jobs.mark.using(lane="slow").enqueue("slow", gate="go") for _ in range(2)]
    unserved = jobs.echo.using(lane="other").enqueue()
    wait_for_status(slow[0], "running")
    wait_for_status(jobs.echo.enqueue(), "succeeded")
    assert wait_for(ledger.labels) == ["slow"]
    ledger.open("go")
    wait_for_status(slow[1], "succeeded")
    assert wait_for_status(unserved, "queued").attempts == 0


@pytest.mark.slow
def test_a_paused_lane_waits_until_it_is_resumed(processes):
    lanes.set_paused(clusters.get(), "mail", True)
    waiting = jobs.echo.using(lane="mail").enqueue()
    processes.burst()
    wait_for_status(waiting, "queued")
    lanes.set_paused(clusters.get(), " mail ", False)
    processes.burst()
    wait_for_status(waiting, "succeeded")


@pytest.mark.slow
def test_short_jobs_do_not_wait_behind_a_slow_one(processes, ledger):
    jobs.mark.enqueue_many({"label": n, "gate": "go" if n in (700, 900) else None} for n in range(1500))
    processes.worker("--processes", 3)
    wait_for(lambda: Job.objects.filter(status="succeeded").count() == 1498)
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert sorted(ledger.labels()) == list(range(1500))


@pytest.mark.slow
def test_a_busy_worker_gives_its_buffer_back(processes, ledger):
    jobs.mark.enqueue_many({"label": n, "gate": "go" if n == 500 else None} for n in range(1000))
    processes.worker("--processes", 1)
    wait_for(lambda: 500 in ledger.labels())
    processes.worker()
    wait_for(lambda: Job.objects.filter(status="succeeded", attempts=1).count() == 999)
    assert sorted(ledger.labels()) == list(range(1000))


@pytest.mark.slow
@pytest.mark.direct
def test_hints_wake_a_worker_that_hardly_polls(processes, configure):
    configure(WORKER={"POLL_INTERVAL": "1h"}, CRON={"MISFIRE_GRACE": "1h"})
    processes.worker()
    for _ in range(20):
        # The second comes while the sender is still quiet after the first.
        for enqueued in [jobs.echo.enqueue(), jobs.echo.enqueue()]:
            wait_for_status(enqueued, "succeeded")
    later = wait_for_status(jobs.echo.using(run_after="300ms", lane="new").enqueue(), "succeeded")
    assert later.started_at >= later.run_after - timedelta(milliseconds=50)
    wait_for_status(jobs.echo.using(lane=r"it's 100%s {of} \ é").enqueue(), "succeeded")


def test_a_held_job_is_onboarded(processes, configure):
    configure(CLUSTERS={"default": {"TRANSIENT_THRESHOLD": "200ms"}})
    held = jobs.echo.using(run_after="1s").enqueue()
    assert held.status == "held"
    processes.worker()
    wait_for_status(held, "succeeded")


@pytest.mark.slow
def test_without_a_coordinator_nothing_is_onboarded_until_one_runs(processes):
    held = jobs.echo.using(run_after="1h").enqueue()
    table(Job, "default").update(run_after=held.created_at)
    processes.burst("--no-coordinator")
    wait_for_status(held, "held")
    processes.run("jobmaster_coordinator", "--once")
    wait_for_status(held, "queued")


def test_an_old_worker_leaves_new_names_and_arguments_alone(processes):
    @job(name="lab.brand_new")
    def brand_new():
        pass

    def newer_echo(value=None, colour=None):
        pass

    newer = jobmaster.JobDefinition(newer_echo, name=jobs.echo.name)
    unknown = [brand_new.enqueue(), newer.enqueue(colour="red"), newer.using(max_retries=0).enqueue(1, colour="red")]
    fitting = newer.enqueue(5)
    processes.burst()
    assert wait_for_status(fitting, "succeeded").result == 5
    for left in unknown:
        left.refresh_from_db()
        assert (left.status, left.attempts, left.retries_used, left.started_at) == ("queued", 0, 0, None)
        assert not left.failures.exists()
    assert "colour" in unknown[1].error


def test_a_job_stored_under_an_alias_runs(processes):
    old = jobs.echo.enqueue(1)
    table(Job, "default").update(name="lab.old_echo")
    processes.burst()
    assert wait_for_status(old, "succeeded").result == 1
    assert PublishedJob.objects.get(name="lab.old_echo").canonical_name == jobs.echo.name


def test_the_heartbeat_file_is_kept_fresh(processes, tmp_path):
    path = tmp_path / "alive"
    processes.worker("--heartbeat-file", path)
    os.utime(path, (0, 0))
    wait_for(lambda: path.stat().st_mtime > 0)


@pytest.mark.slow
def test_reload_picks_up_changed_code(processes, configure, tmp_path):
    source = "from jobmaster import job\n\n@job\ndef version():\n    return {!r}\n"
    (tmp_path / "changing.py").write_text(source.format("old"))
    configure(IMPORTS=["changing"])
    reloader = processes.start("jobmaster_worker", "--reload", env={"PYTHONPATH": str(tmp_path)})
    configure(IMPORTS=[])
    first = wait_for(Worker.objects.first)
    assert wait_for_status(jobmaster.enqueue("changing.version"), "succeeded").result == "old"
    (tmp_path / "changing.py").write_text(source.format("newer"))
    wait_for(Worker.objects.exclude(pk=first.pk).exists)
    assert wait_for_status(jobmaster.enqueue("changing.version"), "succeeded").result == "newer"
    assert reloader.stop() == 0
    assert not Worker.objects.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--lane", "mail:0"], "number of processes"),
        (["--lane", " "], "must not be blank"),
        (["--cluster", "nowhere"], "There is no cluster 'nowhere'"),
        (["--heartbeat-file", "/no/such/folder/file"], "--heartbeat-file"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(processes, arguments, cause):
    worker = processes.start("jobmaster_worker", *arguments)
    assert worker.finish() != 0
    assert cause in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.parametrize(("section", "lane"), [("WORKER", "default"), ("CRON", "cron")])
def test_no_claim_is_larger_than_its_lanes_batch_size(processes, configure, ledger, section, lane):
    configure(**{section: {"CLAIM_BATCH_SIZE": 1}})
    jobs.mark.using(lane=lane).enqueue_many([{"gate": "go"}] * 4)
    processes.worker()
    wait_for(lambda: len(ledger.labels()) == 4)
    assert len(set(Job.objects.values_list("claim", flat=True))) == 4
