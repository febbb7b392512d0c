"""An action takes the jobs that were counted, and tells what became of each."""

import pytest
from django.contrib.admin.models import LogEntry

from jobmaster import job as declare
from jobmaster.admin import job_walks
from jobmaster.models import Cluster, Job
from jobmaster.queries import selection
from jobmaster.store.cluster import clusters, counted_jobs, lanes
from jobmaster.testing import drain
from tests.admin.pages import ADMIN, answer, form_data, said, say_yes
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced

pytestmark = pytest.mark.django_db
ACT, ADD = f"{ADMIN}job/act/", f"{ADMIN}job/add/"


def act(client, action, *ticked):
    return client.post(ACT, {"action": action, "job": [job.pk for job in ticked]}, follow=True)


def on_all(client, action, query=""):
    return client.post(f"{ACT}?{query}", {"action": action, "everything": "on"})


def running(job, **more):
    return forced(job, status="running", claim=job.pk, worker_id=job.pk, attempts=1, started_at=ago(minutes=1), **more)


def test_an_older_job_that_fails_after_the_count_is_left_alone(admin_client):
    late = jobs.nothing.enqueue()
    again, purged, _plain = finished(3, at=ago(minutes=1))
    page = on_all(admin_client, "retry", "status=failed")
    assert "Retry 3 jobs in default?" in page.text and "Selected: failed." in page.text
    for job in (late, again):
        forced(job, status="failed", finished_at=ago(minutes=-1))
    purged.delete()
    assert said(say_yes(page)) == (
        "Retried 1 job. Passed over 1 job that has been purged or moved. "
        "Passed over 1 job that has changed since it was counted."
    )
    assert set(Job.objects.filter(status="failed")) == {late, again}


def test_a_yes_does_not_pass_to_other_filters_jobs_or_actions(admin_client):
    first, second, third = finished(3)
    _, data = answer(on_all(admin_client, "purge", f"name={jobs.nothing.name}"))
    refused = [admin_client.post(ACT, data)]
    asked = act(admin_client, "retry", first, second)
    refused += [say_yes(asked, action="purge"), say_yes(asked, job=[first.pk, third.pk])]
    assert all("no longer what you were asked about" in page.text for page in refused)
    assert Job.objects.filter(status="failed").count() == 3


def test_the_history_of_an_action_on_all_quotes_no_search(admin_client):
    forced(finished()[0], error="card 4111 declined")
    finished()
    assert said(say_yes(on_all(admin_client, "retry", "q=declined&since=1h"))) == "Retried 1 job."
    assert "Retried 1 job." in (line := LogEntry.objects.get().change_message) and "declined" not in line


def test_stopping_a_long_action_tells_how_far_it_got(admin_client, monkeypatch):
    monkeypatch.setattr(counted_jobs, "BATCH", 2)
    monkeypatch.setattr(job_walks, "STEP_SECONDS", 0)
    finished(5)
    page = say_yes(on_all(admin_client, "retry"))
    stopped = admin_client.post(ACT, form_data(page) | {"stop": ""}, follow=True)
    assert said(stopped) == "Retried 2 jobs. Did not get to 3 jobs."


def test_a_count_that_stops_at_its_limit_says_so(admin_client, monkeypatch):
    monkeypatch.setattr(selection, "BATCH", 2)
    monkeypatch.setattr(job_walks, "MOST_COUNTED", 4)
    finished(7)
    assert "Repeat it for the rest" in (page := on_all(admin_client, "retry")).text
    assert said(say_yes(page)) == "Retried 4 jobs."


def test_a_running_job_is_only_asked_to_stop(admin_client):
    waiting, busy = jobs.nothing.enqueue(), running(jobs.nothing.enqueue())
    assert said(say_yes(act(admin_client, "cancel", waiting, busy))) == (
        "Cancelled 1 job. Asked 1 job that a worker holds to stop. It may yet succeed."
    )
    assert said(act(admin_client, "cancel", waiting)) == (
        "Passed over 1 job (cancelled). Only an unfinished job can be cancelled."
    )


def test_running_now_tells_of_a_paused_lane_and_of_jobs_that_were_due(admin_client):
    due, _later = jobs.nothing.enqueue(), jobs.nothing.using(run_after="1d").enqueue()
    jobs.nothing.using(run_after="1d", lane="mail").enqueue()
    lanes.set_paused(clusters.get(), "mail", True)
    assert "Run 2 jobs in default now?" in (page := on_all(admin_client, "run_now")).text
    assert said(say_yes(page)) == "Brought forward 1 job. 1 job is queued, but will not run while its lane is paused."
    assert said(act(admin_client, "run_now", due)) == "Passed over 1 job that was due already."


@pytest.mark.django_db(transaction=True)
def test_a_dependant_is_retried_only_with_its_parent(admin_client, monkeypatch):
    parent = jobs.nothing.enqueue()
    child = jobs.nothing.using(depends_on=[parent]).enqueue()
    parent.cancel()
    assert said(act(admin_client, "retry", child)).startswith("1 job was cancelled again at once")
    monkeypatch.setattr(counted_jobs, "BATCH", 1)
    assert said(say_yes(on_all(admin_client, "retry", "status=cancelled"))) == (
        "Retried 1 job. Retried 1 job, which waits for a job that it depends on."
    )
    drain()
    assert Job.objects.filter(status="succeeded").count() == 2


def test_a_release_spares_a_newer_attempt_and_tells_of_a_job_that_it_ended(admin_client):
    spent, restarted = (running(jobs.nothing.enqueue(), max_retries=0) for _ in range(2))
    page = act(admin_client, "release", spent, restarted)
    forced(restarted, started_at=ago(minutes=-1))
    assert said(say_yes(page)) == (
        "Released 1 job, which has ended: it had no retry left, or was being cancelled. "
        "Passed over 1 job that has changed since it was counted."
    )


def test_a_purge_says_whether_it_moves_or_deletes_and_counts_no_kept_job(admin_client):
    Cluster.objects.create(name="attic", mode="archived")
    Cluster.objects.filter(name="default").update(archive_to="attic")
    needed = jobs.nothing.enqueue()
    jobs.nothing.using(depends_on=[needed]).enqueue()
    forced(needed, status="succeeded", finished_at=ago(days=1))
    finished(2)
    page = on_all(admin_client, "purge")
    assert all(text in page.text for text in ("Purge 2 jobs", "moved to the archive attic", "1 more job is kept"))
    Cluster.objects.filter(name="default").update(archive_to=None)
    assert "This cannot be undone" in say_yes(page).text and Job.objects.count() == 4
    Cluster.objects.filter(name="default").update(archive_to="attic")
    assert said(say_yes(page)) == (
        "Moved 2 jobs to the archive. Kept 1 job that something depends on, refers to or is using."
    )


def test_an_enqueue_that_a_key_absorbs_says_so(admin_client):
    unique = declare(name="unique", unique_key="only")(lambda: None)
    told = [said(admin_client.post(ADD, {"name": unique.name}, follow=True)) for _ in range(2)]
    assert told == ["Enqueued 1 job.", "No new job was made: 1 job with the same key was there already."]


def test_pausing_a_paused_lane_says_so(admin_client):
    told = [said(admin_client.post(f"{ADMIN}job/lanes/", {"lane": "a", "pause": ""}, follow=True)) for _ in range(2)]
    assert told == ["Paused the lane a.", "The lane a was paused already."]


def test_each_wrong_field_of_a_new_job_has_its_own_error(admin_client, configure):
    configure(CLUSTERS={"default": {"DISABLED_PRIORITIES": ["very_low"]}})
    data = {
        "name": declare(name="charge")(lambda order_id: None).name,
        "kwargs": '{"order": 1}',
        "run_after": "-36500d",
        "lane": "a\tb",
        "priority": "1",
    }
    errors = admin_client.post(ADD, data).context["form"].errors
    assert errors.keys() == {"kwargs", "run_after", "lane", "priority"}
    assert errors["run_after"] == ["A delay cannot be negative."]
    errors = admin_client.post(ADD, {"name": jobs.echo.name, "kwargs": '{\n  "a": 1\n  "b": 2}'}).context["form"].errors
    assert errors == {"kwargs": ["This is not valid JSON at line 3, column 3: Expecting ',' delimiter."]}
