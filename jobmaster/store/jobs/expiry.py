"""`expires`: a job that has never started by its `expires_at` is skipped.

Its first start is recorded, and refused from then on, so nothing depends on how soon it is skipped here.

A duplicate's later expiry is not written to the job that absorbs it, since callers would wait for each other's locks.
It is a `Reprieve` until the caller has committed. The caller's pin keeps the job from being skipped until then.
"""

from collections.abc import Collection
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet

from jobmaster.models import Job, Reprieve
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.transactions import BATCH, atomic, skipping_locked, table
from jobmaster.store.jobs import finish
from jobmaster.store.limits import keys, waitlist

_MAY_EXPIRE = Q(expires_at__isnull=False, finished_at__isnull=True, started_at__isnull=True)
_WAITS = Q(status__in=Job.WAITING, move_id__isnull=True)


def has_expired(job: Job, now: datetime) -> bool:
    return job.expires_at is not None and job.started_at is None and job.expires_at <= now


def sweep(cluster: ClusterConfig) -> float | None:
    """Skip one batch. Returns the seconds until there is more to do, if there is."""
    db = cluster.database
    expiring = table(Job, db).filter(_MAY_EXPIRE, unindexed(_WAITS), cluster=cluster.name).order_by("expires_at")
    if (first := expiring.values_list("expires_at", flat=True).first()) is None:
        return None
    if first > (now := clock.now(db)):
        return (first - now).total_seconds()
    with atomic(db):
        return 0 if _skip(cluster, expiring.filter(expires_at__lte=now), now) else None


def skip_among(cluster: ClusterConfig, ids: Collection[str], now: datetime) -> None:
    """Those that have expired, of jobs that a worker has given back. Call it in a transaction."""
    rows = among(table(Job, cluster.database), ids)
    _skip(cluster, rows.filter(unindexed(_MAY_EXPIRE & _WAITS & Q(expires_at__lte=now))), now, len(ids))


def _skip(cluster: ClusterConfig, overdue: QuerySet[Job], now: datetime, most: int = BATCH) -> int:
    """Returns how many it has dealt with. Its lock passes over a job that is pinned."""
    db = cluster.database
    fields = ("cluster", "name", "on_abort", "expires_at", "started_at", *keys.FIELDS)
    jobs = list(overdue.select_for_update(skip_locked=True).only(*fields)[:most])
    _apply_reprieves(db, jobs)
    if reasons := {job: _reason(job) for job in jobs if has_expired(job, now)}:
        finish.without_running(db, reasons, Job.Status.SKIPPED, now)
        waitlist.advance_after_commit(cluster, {gate for job in reasons for gate in keys.gates_of(job)})
    return len(jobs)


def _reason(job: Job) -> str:
    return f"Expired at {job.expires_at:%Y-%m-%d %H:%M:%S %Z}, before it could start."


def reprieve(db: str, pinned: Collection[UUID], until: datetime | None) -> None:
    """Let these jobs expire no sooner than then."""
    table(Reprieve, db).bulk_create(Reprieve(job_id=pk, expires_at=until) for pk in pinned)

    def apply_now() -> None:
        with atomic(db):
            _apply_reprieves(db, list(skipping_locked(among(table(Job, db), pinned)).only("expires_at")))

    transaction.on_commit(apply_now, using=db, robust=True)


def _apply_reprieves(db: str, locked: list[Job]) -> None:
    jobs = {job.pk: job for job in locked}
    reprieves = list(among(table(Reprieve, db), jobs, "job_id"))
    for one in reprieves:
        job = jobs[one.job_id]
        job.expires_at = job.expires_at and one.expires_at and max(job.expires_at, one.expires_at)
    job_rows.update(db, {one.job_id: {"expires_at": jobs[one.job_id].expires_at} for one in reprieves})
    among(table(Reprieve, db), [one.pk for one in reprieves]).delete()
