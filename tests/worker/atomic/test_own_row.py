"""What an atomic job does to its own row is rolled back with the rest, so it must not be the reason for a rollback."""

import pytest

from jobmaster import get_job, job
from jobmaster.models import Job
from jobmaster.testing import drain, draining
from tests.lab.jobs import echo

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def few_attempts(monkeypatch):
    monkeypatch.setattr(draining, "_MOST_ATTEMPTS", 3)


def test_it_may_cancel_the_jobs_of_a_tag_that_it_has_too():
    @job(atomic=True, tags=["order:1"])
    def withdraw():
        Job.objects.tagged("order:1").cancel()

    reminder = echo.using(run_after="1d", tags=["order:1"]).enqueue()
    withdraw.enqueue()
    assert ([one.status for one in drain()], get_job(reminder.pk).status) == (["succeeded"], "cancelled")


def test_one_that_ends_its_own_claim_does_not_run_for_ever():
    job(lambda context: get_job(context.job_id).release(), name="lets go", atomic=True, takes_context=True).enqueue()
    assert [one.status for one in drain()] == ["cancelled"]
