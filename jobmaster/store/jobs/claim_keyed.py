"""From queued to claimed, for jobs with a key. Keys take turns, and a claim takes its job's room at its gates."""

import math
import time
from collections import deque
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from jobmaster.conf import get_settings
from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects, job_rows
from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects import keyed_jobs, postgresql_jobs
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.dialects.for_each import Query, keep_to_indexes
from jobmaster.store.db.dialects.keyed_jobs import Candidate, Rota
from jobmaster.store.db.transactions import BATCH, atomic, is_own_transaction, table
from jobmaster.store.jobs import finish, waiting
from jobmaster.store.jobs.claim import claims_of
from jobmaster.store.limits import checking, keys, waitlist
from jobmaster.values.attempts import Claim, Claimant, Gate, KeyedBatch, Permit

KEY_IS_HELD = "Skipped: a running job holds its singleton key."
_SHORTEST_MARGIN = timedelta(seconds=3)
_MOST_BLOCKED_AT_ONCE = 4 * BATCH
_MOST_SLOTS_FOLLOWED = 4


def margin() -> timedelta:
    """How long a slot is held beyond its job's timeout and grace. The job must begin within it, with time to spare."""
    return max(get_settings().worker.heartbeat_interval, _SHORTEST_MARGIN)


def claim_keyed(
    cluster: ClusterConfig,
    claimant: Claimant,
    lane: str,
    quotas: Mapping[int, int],
    after: Mapping[int, int],
    most_followers: int = 0,
    *,
    can_wait: bool = False,
    extra: int = 0,
    held: Collection[Claim] = (),
) -> KeyedBatch:
    """Claim up to a quota of due jobs in each of a lane's buckets, from the keys that come `after` a turn.

    It looks at `extra` jobs beyond each quota, in case some are turned away. Those are blocked.
    More may be claimed to follow a job in its slot.
    For a claimant that `can_wait`, a job whose rate is about to open is left as it is. So may one be whose slot is
    about to be freed by one of the claims that it has `held`.
    """
    db = cluster.database
    with atomic(db):
        # Fixed before the database's time is read, so that any error is on the early side.
        expires_at = time.monotonic() + margin().total_seconds()
        now = keep_to_indexes(db, is_own_transaction=is_own_transaction(db))
        here, query = time.monotonic(), keyed_jobs.query(db, cluster.name, now, lane)
        rota = keyed_jobs.queued(query, claimant)
        searches = [
            {"priority": int(p), "after": after.get(p, 0), "most": quotas[p] + extra}
            for p in sorted(quotas, reverse=True)
        ]
        turns = [one for one in keyed_jobs.take_turns(query, rota, searches) if one.jobs]
        jobs = [job for one in turns for job in one.jobs]
        gates = {job.id: keys.gates_of(job) for job in jobs}
        if keys.lock(cluster, (gate for own in gates.values() for gate in own)):
            return KeyedBatch([], [], {}, set(), math.inf, was_locked_out=True)
        verdicts = checking.check(query, jobs, gates, quotas)
        early: dict[Candidate, datetime] = {}
        if can_wait:
            early = checking.spare_the_early(query, verdicts, now + waitlist.LEAD)
            early |= dict.fromkeys(checking.spare_the_next(verdicts, held), now + waitlist.LEAD)
        claims = _take(db, claimant, lane, verdicts.passed, now)
        _give_permits(cluster, claims, verdicts.passed, gates, expires_at, now)
        _skip(db, verdicts.skipped, now)
        _block_with_their_backlog(db, query, rota, verdicts)
        followers = _take_followers(cluster, claimant, query, verdicts, claims, most_followers, now)
        # A job that does not go leaves its place at each of its gates to the next.
        left = {gate for job in (*verdicts.turned_away, *verdicts.skipped) for gate in gates[job.id]}
        # A waitlist may have been resting until this job got past its other gate.
        left |= {
            gate for job in verdicts.passed if job.concurrency_key and job.rate_key for gate in gates[job.id]
        } & verdicts.awaited
        admitted = waitlist.admit(cluster, left, now, new=set(verdicts.turned_away.values()))
    has_more = {priority for name, priority in admitted if name == lane}
    has_more.update(one.jobs[0].priority for one in turns if one.has_more and not _are_all_early(one.jobs, early))
    has_more.update(one.jobs[0].priority for one in turns if one.jobs[-1] not in verdicts.last.values())
    reached = {priority: job.turn for priority, job in verdicts.last.items()}
    opens_at = here + (min(early.values()) - now).total_seconds() if early else math.inf
    full_keys, taken = len({job.turn for job in verdicts.turned_away}), tuple([job.turn for job in verdicts.passed])
    return KeyedBatch(list(claims.values()), followers, reached, has_more, opens_at, full_keys, taken)


def _are_all_early(jobs: list[Candidate], early: Collection[Candidate]) -> bool:
    """If a key has given two of them, then every key has been seen."""
    return all(job in early for job in jobs) and len({job.turn for job in jobs}) < len(jobs)


def _take(db: str, claimant: Claimant, lane: str, jobs: list[Candidate], now: datetime) -> dict[str, Claim]:
    """Their claims, in order, by the ids that they came with. Should one be handed back, it keeps its place."""
    if not jobs:
        return {}
    ids, token, lease = [job.id for job in jobs], uuid4(), get_settings().worker.claim_lease
    if dialects.of(db).has_job_statements:
        taken = postgresql_jobs.claim_locked(db, ids, claimant.worker_id, lane, token, margin(), lease)
        by_id = {claim.job.id: claim for claim in taken}
        return {pk: by_id[pk] for pk in ids}
    rows = among(table(Job, db), ids)
    claimed = {"status": Job.Status.CLAIMED, "claim": token, "worker_id": claimant.worker_id}
    rows.update(**claimed, **waiting.UNBLOCKED, gates_passed=len(keys.KINDS))
    with_slots = rows.exclude(singleton_key=None, concurrency_key=None).values_list("pk", "timeout", "stop_grace")
    holds = {pk: max(lease, timeout + grace + margin()) for pk, timeout, grace in with_slots}
    job_rows.update(db, {pk: {"slot_held_until": now + hold} for pk, hold in holds.items()})
    by_id = {UUID(claim.job.id).hex: claim for claim in claims_of(rows, now)}
    return {pk: by_id[pk] for pk in ids}


def _give_permits(
    cluster: ClusterConfig,
    claims: Mapping[str, Claim],
    jobs: list[Candidate],
    gates: Mapping[str, list[Gate]],
    expires_at: float,
    now: datetime,
) -> None:
    periods = {job.id: (job.rate_key, keyed_jobs.period_of(job).total_seconds()) for job in jobs if job.rate_key}
    latest_start = margin().total_seconds()
    uses = [(key, latest_start + period) for key, period in periods.values()]
    ids = gate_sql.insert_rate_uses(cluster.database, cluster.name, now, uses) if uses else []
    rate_uses = {pk: (use, period) for (pk, (_, period)), use in zip(periods.items(), ids, strict=True)}
    for pk, claim in claims.items():
        if gates[pk]:
            claim.permit = Permit(gates[pk], expires_at, rate_uses.get(pk))


def _skip(db: str, jobs: list[Candidate], now: datetime) -> None:
    if jobs:
        rows = among(table(Job, db), [job.id for job in jobs]).only("cluster", "name", "on_abort")
        finish.without_running(db, dict.fromkeys(rows, KEY_IS_HELD), Job.Status.SKIPPED, now)


def _block_with_their_backlog(db: str, query: Query, rota: Rota, verdicts: checking.Verdicts) -> None:
    """Those behind them would be turned away too, a few at a time."""
    turned_away = verdicts.turned_away
    closed, lists = set(turned_away.values()), {(job.priority, job.turn) for job in turned_away}
    each = [{"priority": p, "whose": turn, "most": _MOST_BLOCKED_AT_ONCE // len(lists) + 1} for p, turn in lists]
    backlog = {
        job.id: gate
        for jobs in keyed_jobs.first_of_each(query, rota, each)
        for job in jobs
        for gate in reversed(keys.gates_of(job))
        if gate in closed
        and not job.may_be_skipped
        and (not keys.has_passed(gate, job) or verdicts.used[gate] >= keys.limit_at(gate, job))
    }
    waitlist.block(db, backlog | {job.id: gate for job, gate in turned_away.items()})


def _take_every_slot(jobs: list[Candidate]) -> bool:
    """Followers keep any other slot from being filled again, and keep all the slots in one worker."""
    return max(job.concurrency_limit for job in jobs) <= len(jobs) <= _MOST_SLOTS_FOLLOWED


def _take_followers(
    cluster: ClusterConfig,
    claimant: Claimant,
    query: Query,
    verdicts: checking.Verdicts,
    claims: Mapping[str, Claim],
    most: int,
    now: datetime,
) -> list[deque[Claim]]:
    """For jobs whose one gate is a concurrency limit with a waitlist. Each waits in the worker for one of their slots.

    They count as holding slots meanwhile, so that the limit holds whatever becomes of the worker.
    """
    leaders: dict[Gate, list[Candidate]] = {}
    for job in verdicts.passed if most and verdicts.awaited else ():
        if job.concurrency_key and not (job.singleton_key or job.rate_key):
            leaders.setdefault(Gate(keys.CONCURRENCY, job.concurrency_key), []).append(job)
    filled = [gate for gate, jobs in leaders.items() if gate in verdicts.awaited and _take_every_slot(jobs)]
    leaders = {gate: leaders[gate] for gate in filled[:most]}
    if not leaders:
        return []
    each = most // len(leaders)
    wanted = f"""singleton_key IS NULL AND rate_key IS NULL AND unique_key IS NULL AND lane = %(lane)s
        AND run_after <= %(now)s AND {keyed_jobs.fitting(query, claimant)}"""
    found = waitlist.next_in_line(
        cluster, query, {gate: jobs[0].priority for gate, jobs in leaders.items()}, each, wanted
    )
    for gate, jobs in found.items():
        limit = max(leader.concurrency_limit for leader in leaders[gate])
        # Each is held to its own limit.
        del jobs[next((n for n, job in enumerate(jobs) if job.concurrency_limit < limit), len(jobs)) :]
    lane = verdicts.passed[0].lane
    taken = _take(cluster.database, claimant, lane, [job for jobs in found.values() for job in jobs], now)
    queues = []
    for gate, jobs in found.items():
        queues.append(queue := deque(taken[job.id] for job in jobs))
        sharing = [claims[leader.id] for leader in leaders[gate]]
        permit = sharing[0].permit
        assert permit
        for claim in (*sharing, *queue):
            claim.permit = permit._replace(followers=queue)
    return [queue for queue in queues if queue]
