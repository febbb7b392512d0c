import pytest

import jobmaster
from jobmaster.exceptions import JobInterrupted, JobTimeout
from jobmaster.models import Log, PublishedJob
from tests.backend import tasks
from tests.backend.framework import IMMEDIATE, backend
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def _import_the_tasks(configure):
    configure(IMPORTS=["tests.backend.tasks"])


def refreshed(result):
    result.refresh()
    return result


def test_tasks_run_unchanged(processes, settings, ledger):
    mail = tasks.email_users.enqueue(emails=["user@example.com"], subject="Hello", message="Hello there!")
    described = tasks.describe.using(priority=10, queue_name="mail").enqueue()
    counted = tasks.count_notes.enqueue()
    refused = tasks.log_in.enqueue("ann", "hunter2-secret")
    output = processes.burst(TASKS=settings.TASKS, EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend").output

    assert (refreshed(mail).status, mail.return_value, mail.attempts) == ("SUCCESSFUL", 1, 1)
    assert mail.worker_ids == [str(jobmaster.get_job(mail.id).worker_id)]
    assert mail.enqueued_at <= mail.started_at == mail.last_attempted_at <= mail.finished_at
    assert refreshed(described).return_value == [described.id, "RUNNING", 1, 0, 10, "mail", "default"]
    assert refreshed(counted).return_value == [1, 0]
    assert [error.exception_class for error in refreshed(refused).errors] == [tasks.Refused]
    assert "ann with ********" in refused.errors[0].traceback
    assert "hunter2" not in output
    assert not Log.objects.filter(job__isnull=False).exists()
    assert [status for name, status in ledger.labels("signal") if name == "log_in"] == ["RUNNING", "FAILED"]
    assert [status for name, status in ledger.labels("signal") if name == "count_notes"] == ["RUNNING", "SUCCESSFUL"]
    published = PublishedJob.objects.get(name="tests.backend.tasks.email_users")
    assert published.options == {"max_retries": 0, "lane": "default", "priority": jobmaster.Priority.HIGH}


def test_a_task_declared_for_another_backend_is_sent_here_and_retried(processes, settings):
    settings.TASKS = {"default": IMMEDIATE, "jobs": backend(MAX_RETRIES=2, RETRY_DELAY=0)}
    result = tasks.describe.using(backend="jobs").enqueue(fail_times=1)
    processes.worker(TASKS=settings.TASKS)
    wait_for(lambda: refreshed(result).is_finished)
    assert result.return_value == [result.id, "RUNNING", 2, 1, 0, "default", "jobs"]
    assert (result.attempts, len(result.errors)) == (2, 1)


def test_timeouts_crashes_and_cancellation_are_failures_with_a_cause(processes, settings, ledger):
    settings.TASKS = {"default": backend(), "brief": backend(TIMEOUT="1s")}
    slow, slow_async = (
        tasks.sleep.using(backend="brief").enqueue(),
        tasks.count_notes.using(backend="brief").enqueue(600),
    )
    crashed, cancelled = tasks.die.enqueue(), tasks.wait.enqueue("never")
    processes.worker(TASKS=settings.TASKS)
    wait_for(lambda: ["wait", "RUNNING"] in ledger.labels("signal"))
    assert (refreshed(cancelled).status, cancelled.attempts, cancelled.finished_at) == ("RUNNING", 1, None)
    jobmaster.get_job(cancelled.id).cancel()
    results = [slow, slow_async, crashed, cancelled]
    wait_for(lambda: all(refreshed(result).is_finished for result in results))

    assert {(result.status, result.attempts, len(result.errors)) for result in results} == {("FAILED", 1, 1)}
    classes = [result.errors[0].exception_class for result in results]
    assert classes == [JobTimeout, JobTimeout, JobInterrupted, JobInterrupted]
    assert "time.sleep(600)" in slow.errors[0].traceback
    assert "SIGKILL" in crashed.errors[0].traceback
    assert len(ledger.entries("cancelled")) == 1
    assert {name for name, status in ledger.labels("signal") if status == "FAILED"} == {"sleep", "count_notes", "wait"}
