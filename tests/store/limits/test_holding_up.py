"""What must not hold up a waitlist, or put it out of order."""

import time
from dataclasses import replace
from uuid import uuid4

import pytest
from django.db import transaction

from jobmaster import JobDefinition, Priority
from jobmaster.models import Job, RateUse
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import atomic
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.store.jobs.settle import settle
from jobmaster.store.limits import rates
from jobmaster.values.attempts import Claimant, Ending
from tests.lab import jobs
from tests.store.jobs.steps import elsewhere, succeed, take, take_keyed

pytestmark = pytest.mark.django_db(transaction=True)


def end(claims, ending):
    settle(clusters.get(), [claim.end(ending, time.monotonic()) for claim in claims])


def ids(claims):
    return [claim.job.id for claim in claims]


@pytest.mark.parametrize("limit", [{"concurrency_limit": 1}, {"rate_limit": "1/h"}], ids=["concurrency", "rate"])
def test_jobs_whose_arguments_a_worker_has_learnt_to_leave_hold_up_no_other(limit):
    outdated = JobDefinition(lambda colour: None, name=jobs.echo.name).using(**limit)
    for _ in range(3):
        outdated.enqueue(colour="red")
    good = jobs.echo.using(**limit).enqueue()
    claimant, claimed = Claimant(uuid4(), frozenset([jobs.echo.name])), []
    for _ in range(6):
        for claim in claim_keyed(clusters.get(), claimant, "default", {Priority.MEDIUM: 9}, {}).claims:
            claimed.append(claim.job.id)
            if claim.job.call_form != good.call_form:
                claimant = replace(claimant, unfit_call_forms=frozenset([claim.job.call_form]))
                end([claim], Ending.UNFIT)
    assert claimed[-1] == str(good.pk)
    assert len(claimed) == len(set(claimed))


def test_cancelling_a_job_with_a_tight_rate_frees_those_behind_it():
    _, tight = jobs.echo.using(rate_limit="1/d").enqueue_many([()] * 2)
    succeed(take())
    loose = jobs.echo.using(rate_limit="100/d").enqueue()
    assert take() == []
    Job.objects.get(pk=tight).cancel()
    assert ids(take()) == [str(loose.pk)]


@pytest.mark.postgresql
def test_followers_that_are_handed_back_cannot_overtake_each_other():
    _, second, *_ = jobs.echo.using(concurrency_limit=1).enqueue_many([()] * 6)
    batch = take_keyed(2, followers=3)
    succeed(batch.claims)
    end(batch.followers[0], Ending.UNSTARTED)
    with transaction.atomic():
        # As another worker does, on its way to the gate's lock.
        Job.objects.select_for_update().get(pk=second)
        assert elsewhere(take) == []
    assert ids(take()) == [str(second)]


@pytest.mark.postgresql
def test_forgetting_expired_starts_waits_for_none_that_a_worker_is_shortening(later):
    """It would hold the others meanwhile, and the worker may need them next."""
    jobs.echo.using(rate_limit="3/s").enqueue_many([()] * 3)
    _, held, _ = take()
    later(minutes=1)
    with transaction.atomic():
        rates.count_from_real_starts("default", [held], clock.now("default"), time.monotonic())
        elsewhere(forget_without_waiting)
    assert [use.pk for use in RateUse.objects.all()] == [held.permit.rate_use[0]]


def forget_without_waiting():
    with atomic("default"):  # which has a time limit for locks
        rates.forget_expired("default")
