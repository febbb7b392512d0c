"""From claimed to running, committed before the job runs, for a job that has a key or may not be repeated unseen."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from jobmaster.conf import get_settings
from jobmaster.models import Job, RateUse, Schedule
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, dialects, job_rows, notifications
from jobmaster.store.db.dialects import postgresql_attempts
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs import finish, uniqueness, waiting
from jobmaster.store.jobs.claim import lock_current
from jobmaster.store.limits import keys, waitlist
from jobmaster.store.limits.keys import Gate
from jobmaster.values.attempts import Claim

_SHORTEST_MARGIN = timedelta(seconds=3)
_FIELDS = (*waiting.FIELDS, *keys.FIELDS, "attempts", "timeout", "stop_grace", "overlap", "cancel_requested")
KEY_IS_HELD = "Skipped: a running job holds its singleton key."


def slot_margin() -> timedelta:
    """How long a slot is held beyond its job's timeout and grace. The job must begin within it, with time to spare."""
    return max(get_settings().worker.heartbeat_interval, _SHORTEST_MARGIN)


def start(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Record the starts that may go ahead. Settle the other claims as unstarted: most are void already."""
    db = cluster.database
    absorbing = {claim for claim in claims if claim.job.absorbs_duplicates}
    if dialects.of(db).has_job_statements and not absorbing and not any(claim.job.limited for claim in claims):
        return postgresql_attempts.start(db, claims)
    with atomic(db):
        current = [(claim, job) for claim, job in lock_current(db, claims, _FIELDS) if not job.cancel_requested]
        gates = {gate for _, job in current for gate in keys.gates_of(job)}
        keys.lock(cluster, gates)
        now = clock.now(db)
        used = {gate: keys.usage(cluster, gate, now) for gate in gates}
        last = max((job for _, job in current), key=waitlist.rank, default=None)
        heads = {gate: waitlist.head(cluster, gate, now, before=last) for gate in gates if last}
        pinned = uniqueness.find_pinned(db, [job.pk for claim, job in current if claim in absorbing])
        started, full, skipped = [], set(), {}
        for claim, job in current:
            if gate := _closed_gate(job, used, heads):
                if (
                    gate.kind == keys.SINGLETON
                    and job.overlap == Schedule.Overlap.SKIP
                    and not job.attempts
                    and used[gate]
                ):
                    skipped[job] = KEY_IS_HELD
                else:
                    full.add(gate)
                    job_rows.update(db, {job.pk: gate.blocks | {"claim": None}})
            elif job.pk in pinned:
                _leave_to_its_callers(cluster, job)
            else:
                started.append((claim, job))
                for passed in keys.gates_of(job):
                    used[passed] += 1
        _record(cluster, started, now)
        finish.without_running(db, skipped, Job.Status.SKIPPED, now)
        for gate in sorted(full):
            head = heads[gate]
            waitlist.block_backlog(cluster, gate, now, head if head and used[gate] < gate.limit_of(head) else None)
        # A job that was turned away leaves its place at each of its gates to the next.
        passed_up = {gate for _, job in set(current).difference(started) for gate in keys.gates_of(job)}
        for gate in sorted(passed_up):
            waitlist.admit(cluster, gate, now)
    return [claim for claim, _ in started]


def _closed_gate(job: Job, used: dict[Gate, int], heads: dict[Gate, Job | None]) -> Gate | None:
    for gate in keys.gates_of(job):
        head = heads[gate]
        if used[gate] >= gate.limit_of(job) or (head and waitlist.rank(head) < waitlist.rank(job)):
            return gate
    return None


def _leave_to_its_callers(cluster: ClusterConfig, job: Job) -> None:
    """It is claimed again when the last of them has committed. Later callers make a new job."""
    db = cluster.database
    job_rows.update(db, {job.pk: {"status": Job.Status.QUEUED, "claim": None, "absorbs_duplicates": False}})
    notifications.send(db, cluster.name, Hint(Topic.RETURNED, job.lane, job.priority))


def _record(cluster: ClusterConfig, started: list[tuple[Claim, Job]], now: datetime) -> None:
    changes, uses = {}, []
    for claim, job in started:
        hold = max(get_settings().worker.claim_lease, job.timeout + job.stop_grace + slot_margin())
        changes[job.pk] = {
            "status": Job.Status.RUNNING,
            "attempts": claim.job.attempt,
            "started_at": now,
            "progress": None,
            "error": "",
            "absorbs_duplicates": False,
            "slot_held_until": now + hold if job.singleton_key or job.concurrency_key else None,
        }
        if job.rate_key:
            uses.append(RateUse(cluster=cluster.name, key=job.rate_key, expires_at=now + job.rate_period))
    job_rows.update(cluster.database, changes)
    table(RateUse, cluster.database).bulk_create(uses)
