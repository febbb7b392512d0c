import json

import pytest
from django.db import connection

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.queries import job_detail, overview, reading
from jobmaster.queries.job_list import listing
from jobmaster.queries.jobs import count
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters
from tests.lab import jobs
from tests.monitoring.states import ago, finished, forced, live_worker

pytestmark = pytest.mark.django_db


def ids(wanted, take=50):
    found, cursor = [], None
    while True:
        page = listing(clusters.get(), wanted, take=take, cursor=cursor)
        found += [job["id"] for job in page["jobs"]]
        if not (cursor := page["cursor"]):
            return found


@pytest.mark.parametrize("status", ["", *Job.Status.values])
def test_pages_give_each_job_once_even_when_times_are_equal(status):
    times = [ago(hours=1), ago(hours=2)]
    for n in range(9):
        columns = {"status": status or "queued", "lane": "ab"[n % 2], "priority": 1 + n % 3, "run_after": times[n // 5]}
        columns["finished_at"] = times[n % 2] if status in Job.FINISHED else None
        forced(jobs.nothing.enqueue(), blocked_on="rate" if status == "blocked" else None, **columns)
    assert ids(JobFilter(status), take=2) == ids(JobFilter(status))
    assert len(set(ids(JobFilter(status)))) == 9


def test_search_takes_an_id_a_part_of_a_name_or_a_whole_name_that_nobody_knows():
    echo, gone = jobs.echo.enqueue(), forced(jobs.nothing.enqueue(), name="gone.away")
    assert ids(JobFilter(search=" ECHO ")) == ids(JobFilter(search=str(echo.pk).upper())) == [str(echo.pk)]
    assert ids(JobFilter(search="gone.away")) == [str(gone.pk)]


def test_counts_stop_at_their_cap():
    finished(3)
    assert count(clusters.get(), "failed", cap=3) == {"count": 3, "capped": False}
    assert count(clusters.get(), "failed", cap=2) == {"count": 2, "capped": True}


@pytest.mark.parametrize("cursor", ["!", "e30", "WyJ4Il0", "bnVsbA", "W10"])
def test_a_made_up_cursor_is_refused(cursor):
    with pytest.raises(InvalidOption, match="cursor"):
        listing(clusters.get(), JobFilter(), cursor=cursor)


@pytest.mark.postgresql
def test_a_slow_search_is_stopped_and_the_limit_does_not_outlive_it(monkeypatch):
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 0.05)
    with connection.cursor() as cursor:
        with pytest.raises(reading.SearchTooSlow), reading.time_limit("default"):
            cursor.execute("SELECT pg_sleep(30)")
        monkeypatch.setattr(reading, "SEARCH_SECONDS", 30)
        listing(clusters.get(), JobFilter())
        cursor.execute("SHOW statement_timeout")
        assert cursor.fetchone() == ("0",)


def test_summaries_are_plain_json():
    live_worker()
    job = jobs.echo.using(metadata={"at": ago(days=1)}).enqueue(ago(days=2))
    for data in (overview.overview(clusters.get()), job_detail.detail(job, payloads=True)):
        assert json.loads(json.dumps(data)) == data
