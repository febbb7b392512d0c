"""From claimed to running, committed before the job runs, for one that may not be repeated or begin unseen."""

from collections.abc import Sequence

from django.db import connections

from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, dialects, job_rows, notifications
from jobmaster.store.db.dialects import postgresql_attempts, postgresql_prepared
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import atomic
from jobmaster.store.jobs import expiry, uniqueness
from jobmaster.store.jobs.claim import lock_current
from jobmaster.values.attempts import Claim

_FIELDS = ("lane", "priority", "turn", "cancel_requested", "expires_at", "started_at")


def start(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Record the starts that may go ahead. Settle the other claims as unstarted: most are void already."""
    db = cluster.database
    absorbing = {claim for claim in claims if claim.job.absorbs_duplicates}
    if dialects.of(db).has_job_statements and not absorbing:
        return postgresql_attempts.start(db, claims)
    with atomic(db):
        current = {claim: job for claim, job in lock_current(db, claims, _FIELDS) if not job.cancel_requested}
        pinned = uniqueness.find_pinned(db, [job.pk for claim, job in current.items() if claim in absorbing])
        for job in current.values():
            if job.pk in pinned:
                _leave_to_its_callers(cluster, job)
        now = clock.now(db)
        started = {c: job for c, job in current.items() if job.pk not in pinned and not expiry.has_expired(job, now)}
        running = {"status": Job.Status.RUNNING, "started_at": now, "progress": None, "error": ""}
        running |= {"absorbs_duplicates": False}
        job_rows.update(db, {job.pk: running | {"attempts": claim.job.attempt} for claim, job in started.items()})
    return list(started)


class ShortCut:
    """`start` for a thread that has no connection, through that of the thread which made this, while that is idle."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self._loan = postgresql_prepared.Loan(connections[cluster.database])
        self.wait = self._loan.wait

    @classmethod
    def of(cls, cluster: ClusterConfig) -> "ShortCut | None":
        db = cluster.database
        return cls(cluster) if dialects.of(db).has_job_statements and connections[db].connection else None

    def send(self, claims: Sequence[Claim]) -> bool:
        """If it could, either thread must `wait` until it is over."""
        is_plain = not any(claim.job.absorbs_duplicates for claim in claims)
        return is_plain and self._loan.send(*postgresql_attempts.start_to_prepare(claims))

    def started(self, claims: Sequence[Claim]) -> list[Claim] | None:
        """None after an error, which `start` will raise if it lasts."""
        return None if self._loan.answer is None else postgresql_attempts.started(claims, self._loan.answer)


def _leave_to_its_callers(cluster: ClusterConfig, job: Job) -> None:
    """It is claimed again when the last of them has committed. Later callers make a new job."""
    db, queued = cluster.database, {"status": Job.Status.QUEUED, "claim": None, "slot_held_until": None}
    job_rows.update(db, {job.pk: queued | {"absorbs_duplicates": False}})
    notifications.send(db, cluster.name, Hint(Topic.KEYED if job.turn else Topic.RETURNED, job.lane, job.priority))
