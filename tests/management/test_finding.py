import re

import pytest

from jobmaster.models import Job
from jobmaster.queries import scanning
from jobmaster.testing import drain
from tests.lab import jobs
from tests.monitoring.states import ago, finished
from tests.queries.test_limits import blocked
from tests.queries.test_search import failed

pytestmark = pytest.mark.django_db


def test_a_search_goes_on_to_the_end(run, monkeypatch):
    monkeypatch.setattr(scanning, "SCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "FIRST_STEP", 2)
    job = jobs.echo.enqueue(151)
    finished(9)
    assert re.fullmatch(rf"ID.*\n{job.pk} .* value=151\n", run("jobs", "list", "--search", "value=151"))


def test_jobs_are_retried_by_tag_and_time(run):
    tagged = jobs.echo.using(tags="order:151")
    recent = failed(tagged.enqueue(), "")
    failed(tagged.enqueue(), "", finished_at=ago(hours=2))
    finished()
    run("jobs", "retry", "--tag", "order:151", "--since", "1h", "--yes")
    assert list(Job.objects.filter(status="queued")) == [recent]


def test_errors_limits_logs_and_a_parents_error_are_printed(run):
    parent, _other = (jobs.fail.using(max_retries=0).enqueue(message=f"order {n}\x1b") for n in (1, 2))
    child = jobs.nothing.using(depends_on=[parent], tags="order:1").enqueue()
    jobs.log_in.enqueue("ann", {})
    drain(raise_errors=False)
    blocked("tenant:7", 2)
    assert re.search(r"2 +tests.lab.jobs.fail .*: order …\\x1b", run("errors", "--since", "1h"))
    assert run("errors", "--until", "1h", "--json")["groups"] == []
    assert re.search(r"tenant:7 +concurrency +2 +0 of 1 +now", run("limits"))
    assert "Logging in" in run("logs", "--jobs", "--search", "logging", "--level", "WARNING")
    assert re.search(r"(?s)tags +order:1.*which has failed\n.*order 1", run("jobs", "show", child.pk))
