"""Tasks on real workers, which die and time out."""

import email
import signal

import django
import pytest
from celery import chord
from celery.exceptions import ChordError, SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded, WorkerLostError
from django.core.mail import EmailMessage
from django.db import connection

from jobmaster.models import Job
from tests.integrations.celery.settings import THE_THREE_SETTINGS
from tests.lab.on_celery import tasks
from tests.support.waiting import PATIENCE, wait_for, wait_until_finished

pytestmark = pytest.mark.slow


def outcome(result):
    return result.get(timeout=PATIENCE, propagate=False)


def test_what_ends_a_task_from_outside_reaches_its_result_and_its_errback_once(worker, ledger):
    def send(task, *args):
        return task.apply_async(args, link_error=tasks.on_error.s())

    failing = {
        send(tasks.crash, "early"): WorkerLostError,
        send(tasks.crash_late, "late"): WorkerLostError,
        send(tasks.leave): WorkerLostError,
        (shared := send(tasks.on_a_thread)): LookupError,
        send(tasks.overrun): TimeLimitExceeded,
    }
    if connection.vendor == "postgresql":
        failing[send(tasks.overrun_in_a_query)] = SoftTimeLimitExceeded
    repeated, tidy = send(tasks.crash_once, "repeated"), send(tasks.tidy_up_in_time)
    rest_of_chain = (tasks.crash.s("in a chain") | tasks.add.s(1)).delay()
    body = chord([tasks.crash.s("in a chord"), tasks.add.s(1, 1)], tasks.total.s())()
    worker()

    assert {result: type(outcome(result)) for result in failing} == failing
    assert (outcome(repeated), outcome(tidy), outcome(shared).args) == (True, "tidied", (False,))
    assert (type(outcome(rest_of_chain)), type(outcome(body))) == (WorkerLostError, ChordError)
    wait_until_finished(Job.objects)
    told = sorted((entry["task_id"], entry["label"]) for entry in ledger.entries("errback"))
    assert told == sorted((result.id, kind.__name__) for result, kind in failing.items())
    assert sorted(ledger.labels()) == ["early", "in a chain", "in a chord", "late", "repeated", "repeated"]
    assert ledger.labels("audit") == ["call", "TimeLimitExceeded"]


def test_a_chord_counts_a_member_once_that_is_killed_just_after_it_stores_its_result(worker, ledger):
    members = [tasks.return_and_die.s(1), tasks.return_die_and_repeat.s(2), tasks.wait_at.s("last")]
    body = chord([one.on_error(tasks.on_error.s()) for one in members], tasks.total.s())()
    ends_it = chord([tasks.return_die_and_repeat.s(7)], tasks.total.s())()
    worker()
    wait_until_finished(Job.objects.exclude(name=tasks.wait_at.name))
    assert list(Job.objects.filter(name=tasks.return_die_and_repeat.name).values_list("attempts")) == [(2,), (2,)]
    assert (body.state, outcome(ends_it)) == ("PENDING", 7)

    ledger.open("last")
    assert outcome(body) == 4
    wait_until_finished(Job.objects)
    assert (ledger.labels("total"), ledger.labels("errback")) == ([[7], [1, 2, 1]], [])


def test_when_a_worker_vanishes_only_a_task_with_acks_late_runs_again(worker, ledger, configure):
    configure(WORKER={"CLAIM_LEASE": "2s", "HEARTBEAT_INTERVAL": "400ms"})
    early, late = tasks.wait_at.delay("early"), tasks.wait_late.delay("late")
    first = worker()
    wait_for(lambda: len(ledger.labels()) == 2)
    first.signal_all(signal.SIGKILL)
    ledger.open("late")
    worker()
    assert (type(outcome(early)), outcome(late)) == (WorkerLostError, 1)
    assert sorted(ledger.labels()) == ["early", "late", "late"]


def test_a_running_task_is_revoked_only_by_terminate(app, worker, ledger):
    assert app.control.ping() == []
    spared, stopped = tasks.wait_at.delay("spared"), tasks.wait_at.delay("stopped")
    worker()
    wait_for(lambda: len(ledger.labels()) == 2)
    assert list(app.control.inspect().ping().values()) == [{"ok": "pong"}]
    spared.revoke()
    stopped.revoke(terminate=True)
    assert repr(outcome(stopped)) == repr(TaskRevokedError("terminated"))
    assert (spared.state, spared.info) == ("WAITING", {"gate": "spared"})
    ledger.open("spared")
    assert outcome(spared) == 1


def test_a_project_runs_unchanged(worker, ledger):
    """With a base class, retries, a chain, a chord, signals and a beat schedule."""
    once = ["celeryd_init", "worker_init", "celeryd_after_setup", "worker_ready"]
    last = ["worker_shutting_down", "worker_shutdown"]
    of_processes = ["worker_process_init", "worker_process_shutdown"]
    of_tasks = ["task_received", "task_prerun", "task_retry", "task_success", "task_postrun", "task_failure"]
    process = worker(
        env={"LAB_SIGNALS": " ".join([*once, *last, *of_processes, *of_tasks])},
        CELERY_BEAT_SCHEDULE={"tick": {"task": tasks.echo.name, "schedule": 1, "args": ["tick"]}},
    )
    header = [tasks.flaky.s(2) | tasks.add.s(10), tasks.fan_out.s(3), tasks.count_down.s(1)]
    assert outcome((chord(header, tasks.total.s()) | tasks.add.s(100)).delay()) == 12 + 6 + 1 + 100
    assert isinstance(outcome(tasks.fail.delay()), ValueError)
    wait_for(lambda: "(('tick',), {})" in ledger.labels("echo"))
    assert process.stop() == 0

    heard = ledger.labels("signal")
    assert [name for name in heard if name in once + last] == once + last
    assert set(heard) == {*once, *last, *of_processes, *of_tasks}
    assert (heard.count("task_retry"), heard.count("task_failure")) == (3, 1)
    assert heard.count("worker_process_init") == heard.count("worker_process_shutdown")
    assert ledger.labels("audit") == ["call", "retry", "call", "retry", "call", "success"]


@pytest.mark.skipif(django.VERSION >= (6, 0), reason="django-celery-email 3.0 needs attributes that Django 6 dropped")
def test_a_package_that_ships_a_task_sends_a_large_attachment(worker, settings, tmp_path):
    settings.EMAIL_BACKEND = "djcelery_email.backends.CeleryEmailBackend"
    attachment = bytes(range(256)) * 8192
    EmailMessage("Report", "Attached.", "a@example.com", ["b@example.com"], attachments=[
        ("report.bin", attachment, "application/octet-stream")
    ]).send()  # fmt: skip
    job = Job.objects.get()
    assert (job.name, job.args[0][0]["subject"]) == ("djcelery_email_send_multiple", "Report")
    assert len(str(job.args)) < 10_000

    worker(
        INSTALLED_APPS=[*THE_THREE_SETTINGS["INSTALLED_APPS"], "djcelery_email"],
        CELERY_EMAIL_BACKEND="django.core.mail.backends.filebased.EmailBackend",
        EMAIL_FILE_PATH=str(tmp_path / "mail"),
    )
    wait_until_finished(Job.objects)
    (sent,) = (tmp_path / "mail").iterdir()
    (_, part) = email.message_from_bytes(sent.read_bytes()).get_payload()
    assert part.get_payload(decode=True) == attachment
