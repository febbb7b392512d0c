"""A backlog behind both a concurrency limit and a rate."""

from datetime import timedelta

import pytest

from jobmaster.models import Job, Waitlist
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.store.limits import waitlist
from jobmaster.values.attempts import Gate
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take, take_keyed

pytestmark = pytest.mark.django_db(transaction=True)
both = jobs.echo.using(concurrency_limit=2, rate_limit="2/h")


def search_until_quiet():
    """How many searches reached a job, and what they claimed."""
    searches, claims = 0, []
    while (batch := take_keyed()).reached:
        searches, claims = searches + 1, claims + batch.claims
    return searches, claims


def values(claims):
    return sorted(Job.objects.get(pk=claim.job.id).args[0] for claim in claims)


def numbered(count):
    return [(number,) for number in range(count)]


@pytest.mark.parametrize("backlog", [20, 300])
def test_a_backlog_stays_where_it_is_while_its_rate_is_full_and_then_goes_in_order(later, backlog):
    both.enqueue_many(numbered(backlog))
    succeed(take())
    assert search_until_quiet() == (1, [])
    assert min(row.check_at for row in Waitlist.objects.all()) > clock.now("default") + timedelta(minutes=59)
    for hour in range(1, 5):
        later(hours=hour, minutes=hour)
        waitlist.advance_due(clusters.get())
        searches, claims = search_until_quiet()
        assert values(claims) == [2 * hour, 2 * hour + 1]
        succeed(claims)
        assert searches + search_until_quiet()[0] <= 3


def test_a_backlog_stays_where_it_is_while_its_slots_are_full(later):
    jobs.echo.using(rate_limit="2/h").enqueue_many([()] * 2)
    succeed(take())
    both.enqueue_many(numbered(100))
    assert take() == []
    jobs.echo.using(concurrency_limit=2).enqueue_many([()] * 2)
    holders = take()
    later(hours=1, minutes=1)
    waitlist.advance_due(clusters.get())
    assert search_until_quiet() == (1, [])
    succeed(holders)
    assert values(search_until_quiet()[1]) == [0, 1]


@pytest.mark.parametrize("rate", [{"rate_limit": "2/h", "rate_key": key} for key in ("a", "z")] + [{}])
def test_a_job_with_another_rate_or_none_passes_a_backlog_that_rests(rate):
    both.enqueue_many(numbered(300))
    succeed(take())
    search_until_quiet()
    jobs.echo.using(concurrency_limit=2, **rate).enqueue("other")
    searches, claims = search_until_quiet()
    assert (searches, values(claims)) == (2, ["other"])


def test_the_backlogs_of_many_full_rates_get_out_of_the_way_together(later):
    by_tenant = both.using(rate_limit="1/h", rate_key="{value}", fair_key="all")
    jobs.echo.using(rate_limit="1/h", rate_key="{value}").enqueue_many(numbered(30))
    succeed(take(30))
    jobs.echo.using(concurrency_limit=2).enqueue_many([()] * 2)
    holders = take()
    by_tenant.enqueue_many([*numbered(30) * 5, ("other",)])
    search_until_quiet()
    succeed(holders)
    searches, claims = search_until_quiet()
    assert (searches, values(claims)) == (1, ["other"])
    succeed(claims)
    later(hours=1, minutes=1)
    waitlist.advance_due(clusters.get())
    assert len(search_until_quiet()[1]) == 2


def test_an_urgent_job_does_not_rest_behind_a_backlog():
    both.enqueue_many(numbered(20))
    succeed(take())
    search_until_quiet()
    both.using(priority="high").enqueue(99)
    search_until_quiet()
    assert Job.objects.get(args=[99]).blocked_on == "rate"


def test_a_waitlist_that_rests_fills_all_its_slots_when_the_rate_opens(later):
    jobs.echo.using(concurrency_limit=3, rate_limit="3/h").enqueue_many(numbered(20))
    first, *holders = take()
    for ended in ([first], holders):
        succeed(ended)
        search_until_quiet()
    assert Job.objects.filter(blocked_on="rate").count() == 1
    later(hours=1, minutes=1)
    waitlist.advance_after_commit(clusters.get(), {Gate("rate", jobs.echo.name)})
    assert values(search_until_quiet()[1]) == [3, 4, 5]


def test_a_waitlist_that_rests_goes_on_when_the_jobs_that_it_sent_ahead_are_deleted(later):
    both.enqueue_many(numbered(20))
    succeed(take())
    search_until_quiet()
    Job.objects.filter(blocked_on="rate").delete()
    later(hours=1, minutes=1)
    waitlist.advance_due(clusters.get())
    assert values(search_until_quiet()[1]) == [4, 5]


@pytest.mark.parametrize("backlog", [20, 2500])
def test_a_job_that_resumes_needs_no_start_and_so_passes_a_backlog_that_rests(backlog):
    both.enqueue_many(numbered(backlog))
    succeed(take())
    search_until_quiet()
    table(Job, "default").filter(pk=both.enqueue("resumed").pk).update(suspended_for="time")
    assert values(search_until_quiet()[1]) == ["resumed"]
