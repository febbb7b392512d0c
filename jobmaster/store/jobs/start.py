"""From claimed to running, committed before the job runs, for a job that may not be repeated unseen."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import connections

from jobmaster.conf import get_settings
from jobmaster.models import Job, RateUse
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.transactions import atomic, is_postgresql, table
from jobmaster.store.jobs import dependencies, waiting
from jobmaster.store.jobs.claim import lock_current
from jobmaster.store.limits import keys, waitlist
from jobmaster.store.limits.keys import Gate
from jobmaster.values.attempts import Claim

_SHORTEST_MARGIN = timedelta(seconds=3)
_FIELDS = (*waiting.FIELDS, *keys.FIELDS, "attempts", "timeout", "overlap", "cancel_requested")
KEY_IS_HELD = "Skipped: a running job holds its singleton key."


def slot_margin() -> timedelta:
    """How long a slot is held beyond its job's timeout. The job must begin, and at worst be killed, within it."""
    return max(get_settings().worker.heartbeat_interval, _SHORTEST_MARGIN)


def start(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Record the starts that may go ahead. Settle the other claims as unstarted: most are void already."""
    if is_postgresql(cluster.database) and not any(claim.job.limited for claim in claims):
        return _start_in_one_statement(cluster.database, claims)
    db = cluster.database
    with atomic(db):
        current = [(claim, job) for claim, job in lock_current(db, claims, _FIELDS) if not job.cancel_requested]
        gates = {gate for _, job in current for gate in keys.gates_of(job)}
        keys.lock(cluster, gates)
        now = clock.now(db)
        used = {gate: keys.usage(cluster, gate, now) for gate in gates}
        last = max((job for _, job in current), key=waitlist.rank, default=None)
        heads = {gate: waitlist.head(cluster, gate, now, before=last) for gate in gates if last}
        started, full, skipped = [], set(), {}
        for claim, job in current:
            if gate := _closed_gate(job, used, heads):
                if gate.kind == keys.SINGLETON and job.overlap == "skip" and not job.attempts and used[gate]:
                    skipped[job] = KEY_IS_HELD
                else:
                    full.add(gate)
                    job_rows.update(db, {job.pk: {"status": "blocked", "blocked_on": str(gate), "claim": None}})
            else:
                started.append((claim, job))
                for passed in keys.gates_of(job):
                    used[passed] += 1
        _record(cluster, started, now)
        waiting.finish(db, skipped, Job.Status.SKIPPED, now)
        dependencies.parents_finished(db, [job.pk for job in skipped])
        for gate in sorted(full):
            head = heads[gate]
            waitlist.block_backlog(cluster, gate, now, head if head and used[gate] < gate.limit_of(head) else None)
        # A job that was turned away leaves its place at each of its gates to the next.
        passed_up = {gate for _, job in set(current).difference(started) for gate in keys.gates_of(job)}
        for gate in sorted(passed_up):
            waitlist.admit(cluster, gate, now)
    return [claim for claim, _ in started]


def _start_in_one_statement(db: str, claims: Sequence[Claim]) -> list[Claim]:
    """With no limit to check, there is only the fence. A repeat finds the job running, and starts nothing."""
    with connections[db].cursor() as cursor:
        cursor.execute(
            f"""UPDATE jobmaster_job
            SET status = 'running', attempts = attempts + 1, started_at = {clock.now_sql()}, progress = NULL, error = ''
            WHERE NOT cancel_requested AND status <> 'running' AND ctid = ANY(ARRAY(
                SELECT ctid FROM jobmaster_job
                WHERE id = ANY(%s::uuid[]) AND id::text || claim::text = ANY(%s::text[])
                FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING id::text, claim::text""",
            [[claim.job.id for claim in claims], [claim.job.id + claim.token for claim in claims]],
        )
        started = set(cursor.fetchall())
    return [claim for claim in claims if (claim.job.id, claim.token) in started]


def _closed_gate(job: Job, used: dict[Gate, int], heads: dict[Gate, Job | None]) -> Gate | None:
    for gate in keys.gates_of(job):
        head = heads[gate]
        if used[gate] >= gate.limit_of(job) or (head and waitlist.rank(head) < waitlist.rank(job)):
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
