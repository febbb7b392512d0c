"""Taking back the jobs of workers that have vanished."""

import logging
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from uuid import UUID

from django.db import DatabaseError, OperationalError, transaction
from django.db.models import F, Q, QuerySet

from jobmaster.models import Job
from jobmaster.store.cluster import events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table
from jobmaster.store.jobs.claim import claims_of
from jobmaster.store.jobs.progress import Timeline
from jobmaster.store.jobs.settle import settle_portably
from jobmaster.store.limits import waitlist
from jobmaster.telemetry.failures import tell_failure
from jobmaster.values.attempts import Claim, Ending, Outcome

# These would have been recorded as running first.
_NOT_BEGUN = Q(status=Job.Status.CLAIMED) & (
    Q(retries_used__gte=F("max_retries"))
    | Q(singleton_key__isnull=False)
    | Q(recovered=True)
    | Q(expires_at__isnull=False, started_at__isnull=True)
    | Q(absorbs_duplicates=True)
)


def orphans(cluster: ClusterConfig, now: datetime) -> QuerySet[Job]:
    """The claimed and running jobs without a live owner, whether or not the owner's row is still there."""
    active = table(Job, cluster.database).filter(status__in=Job.ACTIVE, cluster=cluster.name)
    return active.exclude(worker_id__in=live_workers(cluster, now).values("pk"))


def recover(cluster: ClusterConfig) -> int:
    db = cluster.database
    now = clock.now(db)
    expired = orphans(cluster, now).filter(Q(slot_held_until__isnull=True) | Q(slot_held_until__lte=now) | _NOT_BEGUN)
    if not expired.exists():
        return 0
    with atomic(db):
        ids = list(skipping_locked(expired).values_list("pk", flat=True)[:BATCH])
        if ids:
            take_back(cluster, ids, "Its worker vanished.")
            events.record(cluster, f"Recovered {len(ids)} job(s) from vanished workers.", logging.WARNING)
    return len(ids)


def take_back(cluster: ClusterConfig, locked: Sequence[UUID], why: str) -> None:
    """A claimed job goes back at no cost, and a running one has lost an attempt.

    Either may have begun, so its next start is recorded first: a job that kills whole hosts uses up its retries.
    """
    db = cluster.database
    timeline = Timeline.of(db)
    claims = claims_of(among(table(Job, db), locked).filter(unindexed(Q(status__in=Job.ACTIVE))), timeline.now)
    for claim in claims:
        if claim.started_at:
            claim.end(Ending.LOST, timeline.monotonic, why)
        else:
            claim.end(Ending.UNSTARTED, timeline.monotonic)
    for claim, (status, _) in _settle(cluster, claims, timeline).items():
        if claim.ending == Ending.LOST:
            tell = partial(tell_failure, claim.job, Outcome(Ending.LOST, error=why))
            transaction.on_commit(partial(tell, is_final=status == Job.Status.FAILED), using=db)
    waitlist.pass_on(cluster, claims)


def _settle(
    cluster: ClusterConfig, claims: list[Claim], timeline: Timeline
) -> dict[Claim, tuple[str, datetime | None]]:
    """A `Failure` row that the database refuses is left out, or it would keep the whole batch from being recovered."""
    try:
        with transaction.atomic(using=cluster.database):
            return settle_portably(cluster, claims, timeline, recovered=True)
    except DatabaseError as error:
        if isinstance(error, OperationalError) or not claims or claims[0].skips_failure_row:
            raise
    if half := len(claims) // 2:
        return _settle(cluster, claims[:half], timeline) | _settle(cluster, claims[half:], timeline)
    claims[0].skips_failure_row = True
    return _settle(cluster, claims, timeline)
