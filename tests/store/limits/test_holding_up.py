"""What must not hold up a waitlist, or put it out of order."""

import time
from dataclasses import replace
from uuid import uuid4

import pytest
from django.db import transaction

from jobmaster import JobDefinition, Priority
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.store.jobs.settle import settle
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
