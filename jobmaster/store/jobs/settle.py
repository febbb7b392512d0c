"""Storing how attempts ended. Only the current claim can do so, and saying it twice changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from jobmaster.models import Dependency, Failure, Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects, notifications
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import atomic, skipping_locked, table
from jobmaster.store.jobs import atomic_jobs, expiry, finish, suspension, transitions
from jobmaster.store.jobs.claim import lock_current, still_claimed
from jobmaster.store.jobs.progress import Timeline, news_columns, store_lines
from jobmaster.store.limits import waitlist
from jobmaster.values.attempts import NEVER_CALLED, Claim, Ending

_FIELDS = (*transitions.FIELDS, *finish.FIELDS, "log_lines", "worker_id")
# Nobody saw these attempts run.
_UNSEEN = (*Ending.NEVER_STARTED, Ending.LOST)


@dataclass
class Settlement:
    # What became of each claim's job: its status, and when it runs again if it does.
    stored: dict[Claim, tuple[str, datetime | None]] = field(default_factory=dict)
    # Somebody holds these jobs' rows; say it again later. A claim in neither list was void.
    locked: list[Claim] = field(default_factory=list)
    # Where jobs have been queued that waited for these claims' slots.
    admitted: waitlist.Buckets = field(default_factory=set)


def settle(cluster: ClusterConfig, claims: Sequence[Claim]) -> Settlement:
    db, settlement = cluster.database, Settlement()
    with atomic(db):
        timeline = Timeline.of(db)
        settlement.stored = dict.fromkeys(
            atomic_jobs.follow_up(cluster, claims, timeline), (Job.Status.SUCCEEDED, None)
        )
        rest = [claim for claim in claims if claim not in settlement.stored] if settlement.stored else claims
        if dialects.of(db).has_job_statements and (plain := [claim for claim in rest if _is_plain_success(claim)]):
            stored = finish.succeed_plainly(cluster, plain, timeline)
            settlement.stored |= dict.fromkeys(stored, (Job.Status.SUCCEEDED, None))
        unstarted = [claim for claim in claims if claim.ending == Ending.UNSTARTED]
        given_back = _give_back(cluster, unstarted) if unstarted else []
        settlement.stored |= dict.fromkeys(given_back, (Job.Status.QUEUED, None))
        if rest := [claim for claim in claims if claim not in settlement.stored]:
            settlement.stored |= settle_portably(cluster, rest, timeline)
        if rest := [claim for claim in rest if claim not in settlement.stored]:
            ours = {(str(pk), str(token)) for pk, token in still_claimed(db, rest).values_list("pk", "claim")}
            settlement.locked = [claim for claim in rest if (claim.job.id, claim.token) in ours]
        settlement.admitted = waitlist.pass_on(cluster, claims, given_back)
        if expiring := [claim.job.id for claim in unstarted if claim.job.expires_in is not None]:
            expiry.skip_among(cluster, expiring, timeline.now)
    return settlement


def _is_plain_success(claim: Claim) -> bool:
    return claim.ending == Ending.SUCCEEDED and not claim.error


def _give_back(cluster: ClusterConfig, claims: list[Claim]) -> list[Claim]:
    """A short cut for jobs that only sat in a buffer. They come by the hundred, and others are waiting for them."""
    db = cluster.database
    untouched = skipping_locked(still_claimed(db, claims)).filter(cancel_requested=False)
    rows = {
        (str(pk), str(token))
        for pk, token, status in untouched.values_list("pk", "claim", "status")
        if status == Job.Status.CLAIMED
    }
    given = [claim for claim in claims if (claim.job.id, claim.token) in rows]
    if given:
        among(table(Job, db), [claim.job.id for claim in given]).update(
            status=Job.Status.QUEUED, claim=None, slot_held_until=None
        )
        notifications.send(db, cluster.name, Hint(Topic.BUCKETS))
    return given


def settle_portably(
    cluster: ClusterConfig, claims: Sequence[Claim], timeline: Timeline, **also: object
) -> dict[Claim, tuple[str, datetime | None]]:
    """Call in a transaction. `also` are columns to set on every job."""
    db = cluster.database
    current = lock_current(db, claims, _FIELDS)
    changes: dict[UUID, Columns] = {}
    had_lines = {}
    stopped_at = {job.pk: claim.result for claim, job in current if claim.ending == Ending.SUSPENDED and claim.result}
    waits = suspension.waits_of(db, stopped_at, timeline.now)
    for claim, job in current:
        changes[job.pk] = transitions.next_state(cluster, job, claim, timeline, waits.get(job.pk)) | also
        if claim.ending not in _UNSEEN:
            changes[job.pk] |= news_columns(claim, job)
            had_lines[claim] = job.log_lines
    store_lines(cluster, had_lines, timeline)
    table(Failure, db).bulk_create(
        _failure(claim, job, timeline)
        for claim, job in current
        if claim.ending not in (Ending.SUCCEEDED, Ending.SUSPENDED, *Ending.NEVER_STARTED)
        and not claim.skips_failure_row
    )
    finish.end_attempts(cluster, [_ended(claim, job, changes[job.pk]) for claim, job in current], timeline.now)
    if joiners := [pk for pk, wait in waits.items() if wait.reason == Job.SuspendedFor.JOBS]:
        # A job that it joins may have ended before its link was committed, or while this row was locked.
        finish.review_after_commit(db, among(table(Dependency, db), joiners, "job_id"))
    if any(columns["status"] == Job.Status.QUEUED for columns in changes.values()):
        notifications.send(db, cluster.name, Hint(Topic.BUCKETS))
    return {claim: (changes[job.pk]["status"], changes[job.pk].get("run_after")) for claim, job in current}


def _failure(claim: Claim, job: Job, timeline: Timeline) -> Failure:
    return Failure(
        job_id=job.pk,
        attempt=claim.job.attempt,
        kind=Ending.ERROR if claim.ending == Ending.FATAL else claim.ending,
        error=claim.error,
        traceback=claim.traceback,
        worker_id=job.worker_id,
        started_at=timeline.at(claim.started_at),
        finished_at=timeline.at(claim.finished_at),
    )


def _ended(claim: Claim, job: Job, columns: Columns) -> finish.Ended:
    is_timed = claim.ending not in _UNSEEN
    times = (claim.finished_at - claim.started_at, claim.waited) if is_timed else None
    is_deliberate = claim.ending == Ending.SUCCEEDED or (claim.ending == Ending.FATAL and claim.result != NEVER_CALLED)
    return finish.Ended(job, columns, times, claim.ending in Ending.SPEND_A_RETRY, is_deliberate)
