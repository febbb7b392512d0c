"""Starts that come many times a second, for which the statement is prepared."""

import pytest
from django.db import DatabaseError, connection

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.dialects import postgresql_plans, postgresql_prepared
from jobmaster.store.db.dialects.postgresql import is_direct
from jobmaster.store.jobs.start import start
from tests.lab import jobs
from tests.store.jobs.steps import take
from tests.store.jobs.test_statements import execute

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def claims(monkeypatch):
    """Three that are left after a burst of starts."""
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    monkeypatch.setattr(postgresql_prepared, "_sessions", {})
    jobs.echo.enqueue_many([()] * 23)
    claims = take(23)
    start_one_by_one(claims[:20])
    yield claims[20:]
    execute("DEALLOCATE ALL")


def start_one_by_one(claims):
    assert [start(clusters.get(), [one]) for one in claims] == [[one] for one in claims]


def uses():
    return [count for (count,) in execute("SELECT generic_plans + custom_plans FROM pg_prepared_statements")]


def test_it_is_prepared_only_where_no_pooler_is_in_between(claims):
    assert uses() == ([11] if is_direct(connection) else [])


def test_it_starts_no_job_twice_and_none_that_is_void_or_cancelled(claims):
    void, cancelled, current = claims
    Job.objects.filter(pk=void.job.id).release()
    assert len(take()) == Job.objects.filter(pk=cancelled.job.id).cancel() == 1
    assert (start(clusters.get(), claims), start(clusters.get(), claims)) == ([current], [])
    assert Job.objects.filter(status="running", attempts=1).count() == 21


def test_jobs_start_though_the_session_has_lost_it(claims):
    execute("DEALLOCATE ALL")
    start_one_by_one(claims)


def test_a_refusal_is_raised_as_ever(claims):
    execute("ALTER TABLE jobmaster_job ADD CONSTRAINT no_starts CHECK (status <> 'running') NOT VALID")
    try:
        with pytest.raises(DatabaseError, match="no_starts"):
            start(clusters.get(), claims)
    finally:
        execute("ALTER TABLE jobmaster_job DROP CONSTRAINT no_starts")


@pytest.mark.direct
def test_an_old_plan_is_made_anew(claims, monkeypatch):
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 0)
    start_one_by_one(claims)
    monkeypatch.setattr(postgresql_plans, "PLAN_LIFETIME", 1000)
    jobs.echo.enqueue_many([()] * 10)
    start_one_by_one(take())
    assert uses() == [2]
