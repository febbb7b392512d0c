"""The waitlist behind a full limit.

Every due job of a full key is blocked, out of the way of claims. They are let back into the buckets as room appears: by
priority, then in order. Whoever changes a waitlist holds its gate's lock.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet

from jobmaster.models import Job, Schedule, Waitlist
from jobmaster.store.cluster import lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import BATCH, atomic, is_own_transaction, skipping_locked, table
from jobmaster.store.limits import keys
from jobmaster.store.limits.keys import Gate

_ORDER = ("-priority", "run_after", "pk")
_BLOCK_AT_ONCE = 5000
_WAITLISTS_AT_ONCE = 100
# A waitlist advances when a job of its key ends. Looking again covers the rest, such as a cancellation.
_LOOK_AGAIN = timedelta(seconds=2)
_FITS_NO_WORKER = Q(unfit=True)


def rank(job: Job) -> tuple[int, datetime, int]:
    return -job.priority, job.run_after, job.pk.int


def _waiting(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    blocked = table(Job, cluster.database).filter(**gate.blocks, cluster=cluster.name)
    return blocked.order_by(*_ORDER).only("name", "lane", "priority", "run_after", *keys.FIELDS)


def _on_their_way(cluster: ClusterConfig, gate: Gate, now: datetime) -> QuerySet[Job]:
    statuses = [Job.Status.QUEUED, Job.Status.CLAIMED]
    return keys.unfinished(cluster, gate).filter(status__in=statuses, run_after__lte=now).exclude(_FITS_NO_WORKER)


def _runnable(cluster: ClusterConfig, now: datetime) -> Q:
    """What somebody could run now. A job in a paused or unserved lane, or of an unknown name, holds up no other."""
    workers = live_workers(cluster, now).filter(runs_jobs=True).values_list("lanes", "job_names")
    served = Q()
    for lane_names, job_names in {(tuple(lane_names), tuple(job_names)) for lane_names, job_names in workers}:
        served |= Q(name__in=job_names) & (Q() if "*" in lane_names else Q(lane__in=lane_names))
    return served & ~Q(lane__in=lanes.paused(cluster))


def head(cluster: ClusterConfig, gate: Gate, now: datetime, *, before: Job) -> Job | None:
    """The job to which all behind it must yield. None if the whole waitlist is behind `before`."""
    waiting = _waiting(cluster, gate)
    first = waiting.first()
    return waiting.filter(_runnable(cluster, now)).first() if first and rank(first) < rank(before) else None


def block_backlog(cluster: ClusterConfig, gate: Gate, now: datetime, behind: Job | None = None) -> None:
    """Put the key's due jobs on its waitlist. Claimed ones too: they cannot have started, and would jump the others.

    While there is room, pass the waitlist's head as `behind`, or each newcomer would send back the jobs just admitted.
    """
    backlog = _on_their_way(cluster, gate, now).filter(cancel_requested=False)
    if behind:
        later = Q(run_after__gt=behind.run_after) | Q(run_after=behind.run_after, pk__gt=behind.pk)
        backlog = backlog.filter(Q(priority__lt=behind.priority) | Q(later, priority=behind.priority))
    if gate.kind == keys.SINGLETON:
        # These are skipped, not blocked, if the key is still held when their turn comes.
        backlog = backlog.exclude(overlap=Schedule.Overlap.SKIP, attempts=0)
    table(Job, cluster.database).filter(pk__in=skipping_locked(backlog).values("pk")[:_BLOCK_AT_ONCE]).update(
        **gate.blocks, claim=None
    )


def admit(cluster: ClusterConfig, gate: Gate, now: datetime) -> None:
    """Queue as many of the waitlist as there is room for."""
    db, waiting = cluster.database, _waiting(cluster, gate)
    row = Waitlist(cluster=cluster.name, kind=gate.kind, key=gate.key, check_at=now + _LOOK_AGAIN)
    if not (first := waiting.first()):
        table(Waitlist, db).filter(cluster=row.cluster, **gate._asdict()).delete()
        return
    runnable = _runnable(cluster, now)
    # If nobody can run any of them, the first goes to its bucket all the same, where health sees it.
    first, counted = (able, runnable) if (able := waiting.filter(runnable).first()) else (first, Q())
    if (room := gate.limit_of(first) - keys.usage(cluster, gate, now)) > 0:
        room -= _on_their_way(cluster, gate, now).filter(counted)[:room].count()
    if room > 0:
        admitted = list(skipping_locked(waiting.filter(counted))[: min(room, BATCH)])
        table(Job, db).filter(pk__in=[job.pk for job in admitted]).update(
            status=Job.Status.QUEUED, blocked_on=None, blocked_key=""
        )
        for lane, priority in {(job.lane, job.priority) for job in admitted}:
            notifications.send(db, cluster.name, Hint(Topic.RETURNED, lane, priority))
    if gate.kind == keys.RATE:
        row.check_at = min(row.check_at, keys.next_expiry(cluster, gate, now) or row.check_at)
        notifications.send(db, cluster.name, Hint(Topic.WAITLISTS))
    table(Waitlist, db).bulk_create(
        [row], update_conflicts=True, unique_fields=["cluster", "kind", "key"], update_fields=["check_at"]
    )


def advance(cluster: ClusterConfig, gates: Collection[Gate]) -> None:
    """Lock the gates and admit. The caller's own transaction may last, so then it is done after the commit."""

    def lock_and_admit() -> None:
        keys.lock(cluster, gates)
        now = clock.now(cluster.database)
        for gate in gates:
            admit(cluster, gate, now)

    def on_its_own() -> None:
        with atomic(cluster.database):
            lock_and_admit()

    if gates and is_own_transaction(cluster.database):
        lock_and_admit()
    elif gates:
        transaction.on_commit(on_its_own, using=cluster.database, robust=True)


def _advance_now(cluster: ClusterConfig, gate: Gate) -> None:
    """A coordinator must hear of a failure, to report it and to wait before it tries again."""
    with atomic(cluster.database):
        advance(cluster, [gate])


def advance_due(cluster: ClusterConfig, *, every_one: bool = False) -> float | None:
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
    for kind, key in due.values_list("kind", "key"):
        _advance_now(cluster, Gate(kind, key))
    return 0


def find_unwatched(cluster: ClusterConfig, after: Gate | None) -> Gate | None:
    """Advance those that have no row, as when a process died just after its commit. Returns where to go on."""
    db = cluster.database
    blocked = table(Job, db).filter(status=Job.Status.BLOCKED, cluster=cluster.name).order_by("blocked_key")
    kinds = iter(keys.KINDS[keys.KINDS.index(after.kind) if after else 0 :])
    gate = Gate(next(kinds), after.key if after else "")
    for _ in range(_WAITLISTS_AT_ONCE):
        later = blocked.filter(blocked_on=gate.kind, blocked_key__gt=gate.key)
        if key := later.values_list("blocked_key", flat=True).first():
            gate = Gate(gate.kind, key)
            if not table(Waitlist, db).filter(cluster=cluster.name, **gate._asdict()).exists():
                _advance_now(cluster, gate)
        elif kind := next(kinds, None):
            gate = Gate(kind, "")
        else:
            return None
    return gate
