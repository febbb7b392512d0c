"""Races that the storm brought out, forced one step at a time."""

from uuid import uuid4

from jobmaster import Priority
from jobmaster.attempts import Ending
from jobmaster.models import Job
from jobmaster.store import claim, clusters, settle, start
from tests.lab import jobs


def test_a_newcomer_does_not_send_the_admitted_job_back_into_line(transactional_db):
    """Otherwise a steady stream of newcomers keeps the line from moving."""
    cluster, limited = clusters.get(), jobs.echo.using(concurrency_limit=1)

    def claim_all():
        return claim.claim(
            cluster, claim.Claimant(uuid4(), [jobs.echo.name]), "default", {Priority.MEDIUM: 9}, {}
        ).claims

    limited.enqueue_many([()] * 3)
    (first,) = start.start(cluster, claim_all())
    first.started_at = first.claimed_at
    settle.settle(cluster, [first.end(Ending.SUCCEEDED, first.claimed_at)])
    (admitted,) = claim_all()
    newcomers = limited.enqueue_many([()] * 2)
    assert start.start(cluster, claim_all()[:1]) == []
    assert Job.objects.filter(pk__in=newcomers, status="blocked").count() == 2
    assert start.start(cluster, [admitted]) == [admitted]
