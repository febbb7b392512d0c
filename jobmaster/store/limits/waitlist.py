"""The jobs that are blocked behind gates. They are let back into their buckets as room appears.

They go by priority. Within one, fair keys take turns, and each key's jobs go in order.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from uuid import UUID

from django.db import transaction
from django.db.models import Case, F, IntegerField, Q, Value, When
from django.db.models.functions import Least

from jobmaster.models import Job, Waitlist
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects import keyed_jobs, other_gates
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.dialects.for_each import Query, keep_to_indexes
from jobmaster.store.db.dialects.gates import Front, Watch
from jobmaster.store.db.dialects.keyed_jobs import Candidate
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import BATCH, atomic, is_own_transaction, skipping_locked, table
from jobmaster.store.limits import keys, rates, two_limits
from jobmaster.values.attempts import Claim, Gate

_WAITLISTS_AT_ONCE = 200
_MOST_ADMITTED_AT_ONCE = 4 * BATCH
# The longer a waitlist has stood still, the less often it is looked at.
_SOONEST_LOOK, _LATEST_LOOK, _SHARE_OF_THE_WAIT = timedelta(seconds=2), timedelta(minutes=1), 0.25
# A coordinator admits a job this long before its rate opens, so that a worker is ready to claim it then.
LEAD, _NO_LEAD = timedelta(milliseconds=30), timedelta(0)
# A coordinator finds a later opening by polling.
_WORTH_A_HINT = timedelta(seconds=10)

# It has a rate, and has had its start. One that has lost hold of its singleton key must not seem to have it again.
_RESUMES = Q(suspended_for__isnull=False, rate_key__isnull=False) & (Q(singleton_key=None) | Q(gates_passed__gt=0))

# Lanes and priorities.
Buckets = set[tuple[str, int]]


def block(db: str, jobs: Mapping[str, Gate]) -> None:
    """The caller holds the rows' and the gates' locks, and goes on to `admit` with these gates as new."""
    for passed, kind in enumerate(keys.KINDS):
        if ids := [pk for pk, gate in jobs.items() if gate.kind == kind]:
            among(table(Job, db), ids).update(
                status=Job.Status.BLOCKED,
                blocked_on=kind,
                blocked_key=F(f"{kind}_key"),
                gates_passed=Case(
                    *[When(_RESUMES, then=other_gates.NEEDS_NO_START)] * (kind == keys.CONCURRENCY),
                    default=Least("gates_passed", Value(passed)),
                    output_field=IntegerField(),
                ),
            )


def remind(cluster: ClusterConfig, gates: Iterable[Gate]) -> None:
    """Have a coordinator look at these gates. It takes no lock, so any transaction may do it."""
    if gates := set(gates):
        db = cluster.database
        now = clock.now(db)
        rows = [Waitlist(cluster=cluster.name, kind=kind, key=key, check_at=now) for kind, key in gates]
        table(Waitlist, db).bulk_create(rows, batch_size=BATCH)
        notifications.send(db, cluster.name, Hint(Topic.WAITLISTS))


def advance_after_commit(cluster: ClusterConfig, gates: Collection[Gate]) -> None:
    """For a transaction that may last. The reminder covers a crash just after its commit."""

    def advance() -> None:
        _advance(cluster, gates)

    if gates:
        remind(cluster, gates)
        transaction.on_commit(advance, using=cluster.database, robust=True)


def pass_on(cluster: ClusterConfig, claims: Sequence[Claim], given_back: Iterable[Claim] = ()) -> Buckets:
    """Give others the room that these claims have left. Call it last in the transaction that has ended them.

    Followers that it has `given_back` return to their waitlist. Workers would race for them in a bucket.
    """
    db, gates = cluster.database, {gate for claim in claims if claim.permit for gate in claim.permit.gates}
    if not gates:
        return set()
    is_own, before = is_own_transaction(db), time.monotonic()
    now = keep_to_indexes(db, is_own_transaction=is_own)
    rates.count_from_real_starts(db, claims, now, before)
    if not is_own:
        advance_after_commit(cluster, gates)
        return set()
    remind(cluster, left := keys.lock(cluster, gates))
    followers = {c.job.id: c.permit.gates[0] for c in given_back if c.permit and c.permit.followers is not None}
    block(db, followers)
    return admit(cluster, gates - left, now, new=set(followers.values()) - left)


def admit(
    cluster: ClusterConfig,
    gates: Collection[Gate],
    now: datetime,
    *,
    new: Collection[Gate] = (),
    lead: timedelta = _NO_LEAD,
) -> Buckets:
    """Queue as many as there is room for. The caller holds the locks, and has just blocked jobs at the `new` gates."""
    db = cluster.database
    query = keyed_jobs.query(db, cluster.name, now, lead=lead)
    watches: dict[Gate, list[Watch]] = {gate: [] for gate in new} | gate_sql.watches(query, list(gates))
    if not watches:
        return set()
    served = {gate: _last_served(own) for gate, own in watches.items()}
    fronts: dict[Gate, Front] = {}
    admitted: dict[Gate, list[Candidate]] = {}
    resting: dict[Gate, datetime | None] = {}
    # If nobody can run any of a gate's jobs, the first go to their buckets all the same, where health sees them.
    for condition in (*_runnable(cluster, query, now), "true"):
        found = gate_sql.fronts(query, [gate for gate in watches if gate not in fronts], condition)
        held_up = two_limits.held_up(query, found, condition)
        if held_up.in_the_way:
            _move(cluster, held_up.in_the_way)
            found = gate_sql.fronts(query, list(found), condition)
        fronts |= found
        resting |= held_up.resting
        admitted |= _with_room(query, {g: front for g, front in found.items() if g not in resting}, served, condition)
    for passed, kind in enumerate(keys.KINDS, 1):
        if ids := [job.id for gate, jobs in admitted.items() if gate.kind == kind for job in jobs]:
            among(table(Job, db), ids).update(
                status=Job.Status.QUEUED, blocked_on=None, blocked_key="", gates_passed=passed
            )
    rows = [_next_look(cluster, gate, front, watches[gate], admitted.get(gate), now) for gate, front in fronts.items()]
    for row in rows:
        row.check_at = resting.get(Gate(row.kind, row.key)) or row.check_at
        # Openings that come thick and fast are dealt with together.
        row.check_at = max(row.check_at, now + lead / 2) if row.check_at != now else now
    among(table(Waitlist, db), [watch.id for own in watches.values() for watch in own]).delete()
    table(Waitlist, db).bulk_create(rows, batch_size=BATCH)
    if any(row.check_at == now or (row.kind == keys.RATE and row.check_at < now + _WORTH_A_HINT) for row in rows):
        notifications.send(db, cluster.name, Hint(Topic.WAITLISTS))
    buckets = {(job.lane, job.priority) for jobs in admitted.values() for job in jobs}
    for lane, priority in buckets:
        notifications.send(db, cluster.name, Hint(Topic.KEYED, lane, priority))
    return buckets


def _move(cluster: ClusterConfig, jobs: Mapping[str, Gate]) -> None:
    """From one waitlist to others, whose locks the caller need not hold."""
    waiting = among(table(Job, cluster.database), jobs).filter(unindexed(Q(blocked_on__in=keys.KINDS)))
    locked = set(skipping_locked(waiting).values_list("pk", flat=True))
    block(cluster.database, {pk: gate for pk, gate in jobs.items() if UUID(pk) in locked})
    remind(cluster, jobs.values())


def _last_served(watches: list[Watch]) -> str:
    return next((watch.last_served for watch in watches if watch.still_since), "")


def _runnable(cluster: ClusterConfig, query: Query, now: datetime) -> list[str]:
    """The condition that somebody could run a job now, if there is anybody."""
    workers = live_workers(cluster, now).filter(runs_jobs=True).values_list("lanes", "job_names")
    kinds = {(tuple(lanes), tuple(names)) for lanes, names in workers}
    return [keyed_jobs.served(query, kinds)] if kinds else []


def _with_room(
    query: Query, fronts: Mapping[Gate, Front], served: Mapping[Gate, str], condition: str
) -> dict[Gate, list[Candidate]]:
    """Each job is held to its own limit, and those behind it wait with it."""
    taken = {gate: front.used + front.on_their_way for gate, front in fronts.items()}
    roomy = [gate for gate, front in fronts.items() if front.has_room]
    share = max(1, _MOST_ADMITTED_AT_ONCE // (len(roomy) or 1))
    # One more than there is room for, whose limit may be higher.
    most = {gate: min(fronts[gate].limit - taken[gate] + 1, share) for gate in roomy}
    searches = [{**g._asdict(), "priority": fronts[g].priority, "after": served[g], "most": most[g]} for g in roomy]
    admitted: dict[Gate, list[Candidate]] = {}
    for gate, turns in zip(roomy, keyed_jobs.take_turns(query, keyed_jobs.blocked(condition), searches), strict=True):
        for used, job in enumerate(turns.jobs, taken[gate]):
            if used >= keys.limit_at(gate, job):
                break
            admitted.setdefault(gate, []).append(job)
    return admitted


def _next_look(
    cluster: ClusterConfig, gate: Gate, front: Front, old: list[Watch], admitted: list[Candidate] | None, now: datetime
) -> Waitlist:
    row = Waitlist(cluster=cluster.name, kind=gate.kind, key=gate.key, last_served=_last_served(old))
    if admitted:
        row.last_served = admitted[-1].fair_key
    row.still_since = now if admitted else next((watch.still_since for watch in old if watch.still_since), now)
    if admitted and front.used + front.on_their_way + len(admitted) < keys.limit_at(gate, admitted[-1]):
        # There is room for the next priority, or the next batch.
        row.check_at = now
    elif front.opens_at and front.used >= front.limit:
        row.check_at = front.opens_at - LEAD
    else:
        pause = min(max((now - row.still_since) * _SHARE_OF_THE_WAIT, _SOONEST_LOOK), _LATEST_LOOK)
        row.check_at = min(now + pause, front.opens_at - LEAD) if front.opens_at else now + pause
    return row


def next_in_line(
    cluster: ClusterConfig, query: Query, priorities: Mapping[Gate, int], most: int, wanted: str
) -> dict[Gate, list[Candidate]]:
    """The jobs that each gate would admit next, for as long as they are `wanted` and have the given priority."""
    gates = list(priorities)
    watches, (_, heads) = gate_sql.watches(query, gates), gate_sql.use_and_heads(query, gates)
    gates = [gate for gate in gates if gate in heads and heads[gate].priority == priorities[gate]]
    served = {gate: _last_served(watches.get(gate, [])) for gate in gates}
    searches = [{**g._asdict(), "priority": priorities[g], "after": served[g], "most": most} for g in gates]
    turns = keyed_jobs.take_turns(query, keyed_jobs.blocked("true"), searches, wanted)
    found = {g: list(takewhile(lambda job: job.is_wanted, own.jobs)) for g, own in zip(gates, turns, strict=True)}
    for gate, jobs in found.items():
        if jobs and jobs[-1].fair_key != served[gate]:
            own = [watch.id for watch in watches.get(gate, [])]
            table(Waitlist, cluster.database).filter(pk__in=own).update(last_served=jobs[-1].fair_key)
    return found


def advance_due(cluster: ClusterConfig, *, every_one: bool = False, lead: timedelta = _NO_LEAD) -> float | None:
    """Look at the waitlists whose time has come. Returns the seconds until the next one's."""
    db = cluster.database
    waitlists = table(Waitlist, db).filter(cluster=cluster.name).order_by("check_at")
    first = waitlists.values_list("check_at", flat=True).first()
    if first is None:
        return None
    now = clock.now(db)
    if first > now and not every_one:
        return (first - now).total_seconds()
    due = waitlists if every_one else waitlists.filter(check_at__lte=now)[:_WAITLISTS_AT_ONCE]
    _advance(cluster, {Gate(*row) for row in due.values_list("kind", "key")}, lead)
    return 0


def _advance(cluster: ClusterConfig, gates: Collection[Gate], lead: timedelta = _NO_LEAD) -> None:
    db = cluster.database
    for some in batches(gates, _WAITLISTS_AT_ONCE):
        with atomic(db):
            locked = set(some) - keys.lock(cluster, some)
            admit(cluster, locked, keep_to_indexes(db, is_own_transaction=is_own_transaction(db)), lead=lead)
