"""From claimed to running, committed before the job runs, for a job that may not be repeated unseen."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from jobmaster.attempts import Claim
from jobmaster.conf import get_settings
from jobmaster.models import Job, RateUse
from jobmaster.store import clock, dependencies, job_rows, limits, lines, waiting
from jobmaster.store.claim import lock_current
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.database import atomic, table
from jobmaster.store.limits import Gate

_SHORTEST_MARGIN = timedelta(seconds=3)
_FIELDS = (*waiting.FIELDS, *limits.FIELDS, "attempts", "timeout", "overlap", "cancel_requested")
KEY_IS_HELD = "Skipped: a running job holds its singleton key."


def slot_margin() -> timedelta:
    """How long a slot is held beyond its job's timeout. The job must begin, and at worst be killed, within it."""
    return max(get_settings().worker.heartbeat_interval, _SHORTEST_MARGIN)


def start(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Record the starts that may go ahead. Settle the other claims as unstarted: most are void already."""
    db = cluster.database
    with atomic(db):
        current = [(claim, job) for claim, job in lock_current(db, claims, _FIELDS) if not job.cancel_requested]
        gates = {gate for _, job in current for gate in limits.gates_of(job)}
        limits.lock(cluster, gates)
        now = clock.now(db)
        used = {gate: limits.usage(cluster, gate, now) for gate in gates}
        heads = {gate: lines.head(cluster, gate, now) for gate in gates}
        started, full, skipped = [], set(), {}
        for claim, job in current:
            if gate := _closed_gate(job, used, heads):
                if gate.kind == limits.SINGLETON and job.overlap == "skip" and not job.attempts and used[gate]:
                    skipped[job] = KEY_IS_HELD
                else:
                    full.add(gate)
                    job_rows.update(db, {job.pk: {"status": "blocked", "blocked_on": str(gate), "claim": None}})
            else:
                started.append((claim, job))
                for passed in limits.gates_of(job):
                    used[passed] += 1
        _record(cluster, started, now)
        waiting.finish(db, skipped, Job.Status.SKIPPED, now)
        dependencies.parents_finished(db, [job.pk for job in skipped])
        for gate in sorted(full):
            head = heads[gate]
            lines.block_backlog(cluster, gate, now, head if head and used[gate] < gate.limit_of(head) else None)
        for gate in gates:
            if gate in full or heads[gate]:
                lines.admit(cluster, gate, now)
    return [claim for claim, _ in started]


def _closed_gate(job: Job, used: dict[Gate, int], heads: dict[Gate, Job | None]) -> Gate | None:
    for gate in limits.gates_of(job):
        head = heads[gate]
        if used[gate] >= gate.limit_of(job) or (head and lines.rank(head) < lines.rank(job)):
            return gate
    return None


def _record(cluster: ClusterConfig, started: list[tuple[Claim, Job]], now: datetime) -> None:
    changes, uses = {}, []
    for claim, job in started:
        hold = max(get_settings().worker.claim_lease, job.timeout + slot_margin())
        changes[job.pk] = {
            "status": "running",
            "attempts": claim.job.attempt,
            "started_at": now,
            "progress": None,
            "error": "",
            "slot_held_until": now + hold if job.singleton_key or job.concurrency_key else None,
        }
        if job.rate_key:
            uses.append(RateUse(cluster=cluster.name, key=job.rate_key, expires_at=now + job.rate_period))
    job_rows.update(cluster.database, changes)
    table(RateUse, cluster.database).bulk_create(uses)
