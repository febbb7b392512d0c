import json
import re
import sys
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from django.core.management import CommandError

from jobmaster.models import Job
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced, live_worker, waiting_since
from tests.support.waiting import wait_for_status

pytestmark = pytest.mark.django_db


def test_a_cap_troubles_and_an_endless_timeout_are_shown(run):
    live_worker(max_processes=16, troubles=[{"code": "out_of_descriptors", "message": "Raise ulimit.", "lane": None}])
    status = run("status")
    assert "Raise ulimit." in status and re.search(r"host:7 .* 16 .* out of descriptors", status)
    job = jobs.nothing.using(timeout="never", stop_grace="7s").enqueue()
    assert re.search(r"timeout +never\nstop grace +7s", run("jobs", "show", job.pk))


@pytest.mark.slow
def test_health_exits_with_its_status(processes):
    degraded = processes.start("jobmaster", "health")
    assert degraded.finish() == 1 and "No coordinator is live" in degraded.output
    live_worker()
    assert (
        json.loads(processes.run("jobmaster", "health", "--json", "--settings", "tests.settings").output)["status"]
        == "ok"
    )
    nowhere = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "/no/such/folder/db"}}
    down = processes.start("jobmaster", "health", DATABASES=nowhere)
    assert down.finish() == 2 and "cannot be read" in down.output


def test_a_terminal_that_knows_only_ascii_gets_escapes(processes):
    jobs.nothing.using(lane="thé").enqueue()
    assert r"th\xe9" in processes.run("jobmaster", "lanes", "list", env={"PYTHONIOENCODING": "ascii"}).output


def test_status_and_lanes(run):
    live_worker()
    waiting_since(ago(minutes=3), lane="mail")
    run("lanes", "pause", " mail ")
    assert "the lane is paused" in run("status") and "host:7" in run("status")
    assert run("status", "--json")["clusters"][0]["counts"]["queued"] == {"count": 1, "capped": False}
    assert ["mail", "paused", "1"] in [line.split()[:3] for line in run("lanes", "list").splitlines()]
    run("lanes", "resume", "mail")
    assert not any(lane["paused"] for lane in run("lanes", "list", "--json")["lanes"])
    assert "If that is a slip" in run("lanes", "pause", "mial")


def test_enqueue_list_and_show(run):
    job_id = run("jobs", "enqueue", jobs.log_in.name, "--args", '["ann", {"password": "hunter2"}]').strip()
    later = run("jobs", "enqueue", jobs.echo.name, "--priority", "Very Low", "--run-after", "2100-01-01", "--json")
    assert (later["status"], later["priority"]) == ("held", "very_low")
    assert Job.objects.get(pk=later["id"]).run_after == datetime(2100, 1, 1, tzinfo=UTC)
    drain(raise_errors=False)
    assert [job["id"] for job in run("jobs", "list", "--status", "FAILED", "--json")["jobs"]] == [job_id]
    first = run("jobs", "list", "--limit", 1)
    assert later["id"] in first and job_id in run("jobs", "list", "--cursor", first.split()[-1])
    shown = run("jobs", "show", job_id)
    assert "Traceback" in shown and "Logging in with" in shown and "hunter2" not in shown
    assert run("jobs", "show", job_id, "--json")["args"] == ["ann", {"password": "********"}]


def test_enqueue_with_an_expiry_tags_and_a_key(run):
    options = ("--expires", "2100-01-01", "--tag", "a", "--tag", "{b}", "--idempotency-key", "k")
    (job_id,) = {run("jobs", "enqueue", jobs.echo.name, *options).strip() for _ in range(2)}
    job = Job.objects.get(pk=job_id)
    assert (job.expires_at, job.tags) == (datetime(2100, 1, 1, tzinfo=UTC), ["a", "{b}"])


def test_stored_text_cannot_steer_the_terminal(run):
    job = jobs.fail.using(max_retries=0).enqueue(message="\x1b[2J\rforged")
    drain(raise_errors=False)
    for output in (run("jobs", "list"), run("jobs", "show", job.pk)):
        assert "\x1b" not in output and "\r" not in output and r"\x1b[2J" in output


def test_by_id_the_rest_are_done_and_the_refusals_are_the_error(run):
    (failed,), (succeeded,) = finished(), finished(status="succeeded")
    with pytest.raises(CommandError, match=r"(?s)is succeeded\. Only.*is not a job's id"):
        run("jobs", "retry", succeeded.pk, "nonsense", failed.pk)
    assert "it is cancelled" in run("jobs", "cancel", failed.pk)
    claimed = forced(jobs.nothing.enqueue(), status="claimed", claim=failed.pk, worker_id=failed.pk)
    assert "it is queued" in run("jobs", "release", claimed.pk)


def test_by_filter_it_asks_first(run, monkeypatch):
    finished(2)
    finished(definition=jobs.echo)
    retry = ("jobs", "retry", "--name", jobs.nothing.name)
    with pytest.raises(CommandError, match=r"Retry 2 job.*--yes"):
        run(*retry)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: "")
    with pytest.raises(CommandError, match="Nothing was done"):
        run(*retry)
    monkeypatch.setattr("builtins.input", lambda question: " Y ")
    assert run(*retry) == "Retried 2 jobs.\n"
    assert Job.objects.get(status="failed").name == jobs.echo.name


def test_purge(run, configure):
    finished(2, "succeeded", ago(days=3))
    finished(1, "failed", ago(days=3))
    kept = finished(1, "succeeded")
    assert "Would delete 3 job(s)" in run("purge", "--older-than", "2d", "--dry-run")
    with pytest.raises(CommandError, match="--yes"):
        run("purge", "--older-than", "2d")
    assert run("purge", "--older-than", "2d", "--status", "succeeded", "--yes", "--json")["purged"] == 2
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1d"}})
    assert "Purged 1 of 1" in run("purge", "--yes")
    assert list(Job.objects.all()) == kept


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["jobs", "cancel"], "ids, or filters"),
        (["jobs", "enqueue", "tests.lab.jobs.ecko"], "Did you mean 'tests.lab.jobs.echo'"),
        (["jobs", "enqueue", jobs.echo.name, "--args", "[1"], "is not JSON"),
        (["jobs", "enqueue", jobs.echo.name, "--args", "{}"], "must be a list"),
        (["jobs", "list", "--limit", "0"], "--limit"),
        (["health", "--cluster", "nowhere"], "There is no cluster 'nowhere'"),
        (["purge"], "no RETENTION_TTL"),
        (["purge", "--older-than", "a while"], "is not a duration"),
        (["schedules", "pause", "nightly"], "There is no schedule 'nightly'"),
        (["schedules", "next", "--cron", "0 0 30 2 *"], "never"),
        (["schedules", "import", "/no/such/file"], "Cannot read"),
    ],
)
def test_a_mistake_is_explained_in_a_line(run, arguments, complaint):
    with pytest.raises(CommandError, match=complaint):
        run(*arguments)


def test_a_release_by_filter_takes_only_the_jobs_of_vanished_workers(processes, run):
    processes.worker()
    wait_for_status(jobs.mark.enqueue(gate="never"), "running")
    assert "No job matches" in run("jobs", "release", "--status", "running", "--yes")
    table(Job, "default").update(worker_id=uuid4())
    assert "Released 1 job" in run("jobs", "release", "--status", "running", "--yes")


def test_a_yes_takes_only_the_jobs_that_were_counted(run, monkeypatch):
    late = jobs.nothing.enqueue()
    purged, counted = finished(2)

    def meanwhile(question):
        forced(late, status="failed", finished_at=ago(seconds=1))
        purged.delete()
        return "y"

    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", meanwhile)
    said = run("jobs", "retry", "--status", "failed")
    assert dict(Job.objects.values_list("pk", "status")) == {late.pk: "failed", counted.pk: "queued"}
    assert said == "Retried 1 job. Passed over 1 job that has changed since it was counted.\n"


def test_a_running_job_is_not_said_to_be_cancelled(run):
    forced(job := jobs.nothing.enqueue(), status="running", claim=job.pk, worker_id=job.pk)
    assert run("jobs", "cancel", "--status", "running", "--yes").startswith("Asked 1 job that a worker holds to stop.")
