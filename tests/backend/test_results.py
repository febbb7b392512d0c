import json
import logging
import sys
from uuid import uuid4

import pytest

import jobmaster
from jobmaster.backend import JobMasterBackend
from jobmaster.exceptions import InvalidPayload, JobInterrupted, PayloadTooLarge
from jobmaster.models import Failure, Job
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.backend import tasks
from tests.backend.framework import IMMEDIATE, api, backend, exceptions, signals
from tests.lab import jobs

pytestmark = pytest.mark.django_db


def outcome(source):
    result = tasks.evaluate.enqueue(source)
    drain(raise_errors=False)
    result.refresh()
    return result


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("raise ValueError", ValueError),
        ("raise ValueError('one\\nKeyError: two')", ValueError),
        ("raise Refused.Politely('no') from KeyError()", tasks.Refused.Politely),
        ("import json; json.loads('')", json.JSONDecodeError),
        ("1 +", SyntaxError),
        ("raise ExceptionGroup('both', [KeyError(), OSError()])", ExceptionGroup),
        ("raise SystemExit(3)", SystemExit),
        ("import jobmaster; raise jobmaster.Fail('os.system: KeyError')", jobmaster.Fail),
        ("import jobmaster; raise jobmaster.Fail", jobmaster.Fail),
        ("value = object()", TypeError),
        ("value = float('nan')", InvalidPayload),
        ("value = 'x' * 200_000", PayloadTooLarge),
    ],
)
def test_an_error_names_its_class(source, kind):
    result = outcome(source)
    (error,) = result.errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, kind)
    assert error.exception_class_path == f"{kind.__module__}.{kind.__qualname__}"
    assert "Traceback" in error.traceback


def test_a_return_value_is_json():
    assert outcome("value = {1: (b'a', None)}").return_value == {"1": ["a", None]}


def test_no_name_from_the_database_is_imported():
    result = outcome("raise ValueError")
    Failure.objects.update(error="tabnanny.NannyNag: planted")
    result.refresh()
    with pytest.raises(ValueError, match=r"tabnanny\.NannyNag"):
        result.errors[0].exception_class  # noqa: B018
    table(Job, "default").update(name="tabnanny.check")
    with pytest.raises(exceptions.TaskResultDoesNotExist, match="not a task that is imported here"):
        result.refresh()
    assert "tabnanny" not in sys.modules


def test_ids_that_are_not_this_tasks():
    for result_id in ("nonsense", str(uuid4()), str(jobs.echo.enqueue().pk)):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            api.default_task_backend.get_result(result_id)
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.describe.get_result(tasks.echo.enqueue().id)


def test_a_task_outlives_its_queue_and_alias(settings):
    settings.TASKS = {"default": backend(), "old": backend()}
    result = tasks.describe.using(backend="old", queue_name="gone").enqueue()
    settings.TASKS = {"default": backend() | {"QUEUES": ["default"]}}
    drain()
    assert tasks.describe.get_result(result.id).return_value[-2:] == ["gone", "default"]


def test_between_retries_it_is_ready_and_only_the_end_is_signalled(settings, heard):
    settings.TASKS = {"default": backend(MAX_RETRIES=2, RETRY_DELAY="1m")}
    result = tasks.describe.enqueue(fail_times=2)
    drain(raise_errors=False)
    result.refresh()
    assert (result.status, result.attempts, len(result.errors), result.finished_at) == ("READY", 1, 1, None)
    drain("3m", raise_errors=False)
    result.refresh()
    assert (result.status, result.attempts, result.return_value[2:4]) == ("SUCCESSFUL", 3, [3, 2])
    assert [error.traceback.split()[-1] for error in result.errors] == ["1", "2"]
    assert result.started_at < result.last_attempted_at
    assert all(result.worker_ids)
    assert [name for name, _, _ in heard] == ["enqueued", "started", "started", "started", "finished"]


def test_a_snooze_is_no_error(heard):
    result = outcome("import jobmaster; raise jobmaster.Snooze('1h')")
    assert (result.status, result.errors, result.attempts) == ("READY", [], 1)
    assert [name for name, _, _ in heard] == ["enqueued", "started"]


def test_a_cancelled_task_has_failed_until_it_is_retried():
    result = tasks.echo.enqueue(1)
    Job.objects.cancel()
    result.refresh()
    assert (result.status, result.attempts, result.started_at) == ("FAILED", 0, None)
    assert [(error.exception_class, error.traceback) for error in result.errors] == [(JobInterrupted, "Cancelled.")]
    Job.objects.retry()
    drain()
    result.refresh()
    assert (result.return_value, result.errors) == (1, [])


def test_the_three_signals(heard):
    result = tasks.echo.enqueue(7)
    drain()
    assert [(name, sender, seen.id, seen.status, seen.attempts) for name, sender, seen in heard] == [
        ("enqueued", JobMasterBackend, result.id, "READY", 0),
        ("started", JobMasterBackend, result.id, "RUNNING", 1),
        ("finished", JobMasterBackend, result.id, "SUCCESSFUL", 1),
    ]
    assert heard[-1][2].return_value == 7


def test_a_broken_receiver_does_not_fail_the_task(caplog):
    def broken(**kwargs):
        raise OSError("receiver")

    signals.task_finished.connect(broken)
    try:
        assert outcome("value = 1").return_value == 1
    finally:
        signals.task_finished.disconnect(broken)
    assert "OSError: receiver" in caplog.text


def test_a_failure_is_one_error_in_the_log_without_its_secret(caplog, heard):
    tasks.log_in.enqueue("ann", "hunter2-secret")
    drain(raise_errors=False)
    assert [record.name for record in caplog.records if record.levelno >= logging.ERROR] == ["jobmaster"]
    assert "ann with ********" in caplog.text
    assert "hunter2" not in caplog.text + heard[-1][2].errors[0].traceback


def test_django_still_logs_the_failures_of_other_backends(settings, caplog):
    settings.TASKS = {"default": backend(), "now": IMMEDIATE}
    outcome("log_in.using(backend='now').enqueue('ann', 'x')")
    assert [record.name for record in caplog.records if record.levelno >= logging.ERROR] == [signals.logger.name]


def test_a_task_may_sleep_and_is_not_finished_meanwhile(heard):
    result = outcome("import jobmaster; jobmaster.current_context().sleep('nap', '1h')")
    assert (result.status, result.errors) == ("READY", [])
    drain(advance="2h")
    assert [(name, one.status) for name, _, one in heard if name == "finished"] == [("finished", "SUCCESSFUL")]
