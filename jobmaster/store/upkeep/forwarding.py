"""Forwarding a migrating cluster's waiting jobs and schedules to its target, while its buckets drain.

A singleton, concurrency or rate key passes to the target only when nothing at the source holds it or waits for it.
Coordinators decide one at a time, so that a key is never given to both clusters.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.db.models import Q, QuerySet

from jobmaster.exceptions import JobMasterError
from jobmaster.models import Dependency, Job, Schedule
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.paging import Walk, by_id
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, skipping_locked, table
from jobmaster.store.jobs import uniqueness
from jobmaster.store.limits import keys
from jobmaster.store.limits.keys import KINDS, RATE, SINGLETON, gates_of
from jobmaster.store.moves import deletion, protocol
from jobmaster.store.moves.protocol import MOVE_BATCH, MoveFailed
from jobmaster.store.schedules import from_code, occurrences
from jobmaster.store.upkeep import suspended_jobs
from jobmaster.values.attempts import Gate

_MOST_COUNTED = 100_000
# Jobs due within this time are forwarded beside the later ones, and not behind them.
_SOON = timedelta(minutes=1)
_MOVING = Q(status=Job.Status.BLOCKED, blocked_on=Job.BlockedOn.MOVE)
_AT_A_LIMIT = Q(status=Job.Status.BLOCKED, blocked_on__in=KINDS)
# Or for a signal, which can reach it anywhere.
_AFTER_PARENTS = Q(
    status=Job.Status.BLOCKED, blocked_on__in=[Job.BlockedOn.DEPENDENCIES, Job.BlockedOn.JOBS, Job.BlockedOn.SIGNAL]
)


@dataclass(frozen=True)
class Remaining:
    to_forward: int
    draining: int
    schedules: int
    in_transit: int
    # Whether any count stopped short.
    capped: bool

    @property
    def is_done(self) -> bool:
        return not (self.to_forward or self.draining or self.schedules or self.in_transit)


def remaining(cluster: ClusterConfig) -> Remaining:
    """Counted in the order in which work passes through, so that a job which moves on meanwhile is not missed."""

    def bounded(rows: QuerySet[Job] | QuerySet[Schedule]) -> int:
        return rows.values("cluster")[:_MOST_COUNTED].count()

    def draining() -> list[int]:
        return [
            *map(
                bounded,
                (jobs.filter(_AT_A_LIMIT), jobs.filter(status=Job.Status.QUEUED), jobs.filter(status__in=Job.ACTIVE)),
            )
        ]

    jobs = _jobs(cluster)
    schedules = bounded(table(Schedule, cluster.database).filter(cluster=cluster.name, move_id__isnull=True))
    # A retry takes a job from running back to queued, against the order of counting.
    in_buckets = counts if any(counts := draining()) else draining()
    waiting = [bounded(jobs.filter(_AFTER_PARENTS)), bounded(jobs.filter(status=Job.Status.HELD))]
    under_way = protocol.unfinished(cluster).exclude(target=cluster.archive_to or "").values_list("ids", "departed")
    in_transit = sum(len(ids if departed is None else departed) for ids, departed in under_way[:BATCH])
    capped = _MOST_COUNTED in (schedules, *in_buckets, *waiting)
    return Remaining(sum(waiting), sum(in_buckets), schedules, in_transit, capped)


def count_bound(cluster: ClusterConfig) -> int:
    """How many of the first waiting jobs must finish here, because they commit with their writes to this database."""
    target = clusters.get(cluster.migrate_to)
    jobs = _jobs(cluster).values_list("pk", "name")
    names = dict([*jobs.filter(status=Job.Status.HELD)[:BATCH], *jobs.filter(_AFTER_PARENTS)[:BATCH]])
    return len(_bound_among(names, cluster, target))


def _jobs(cluster: ClusterConfig) -> QuerySet[Job]:
    return table(Job, cluster.database).filter(cluster=cluster.name)


def _target_of(cluster: ClusterConfig) -> ClusterConfig:
    target = clusters.get(cluster.migrate_to)
    if target.is_archived or target.is_migrating:
        raise MoveFailed(f"Nothing is forwarded, because the cluster {target.name!r} is {target.mode}, not active.")
    protocol.require_reachable(target.name, target.database)
    return target


def forward_due_jobs(cluster: ClusterConfig) -> Iterator[int]:
    """Like the three below, it makes one pass, and yields how many each batch has dealt with."""
    return _forward_held(cluster, Q(run_after__lte=clock.now(cluster.database) + _SOON))


def forward_later_jobs(cluster: ClusterConfig) -> Iterator[int]:
    return _forward_held(cluster, Q(run_after__gt=clock.now(cluster.database) + _SOON))


def _forward_held(cluster: ClusterConfig, when: Q) -> Iterator[int]:
    held = _jobs(cluster).filter(when, status=Job.Status.HELD)
    return Walk("run_after").steps(held, partial(_forward_jobs, cluster, set()), MOVE_BATCH)


def forward_dependants(cluster: ClusterConfig) -> Iterator[int]:
    for page in by_id(_jobs(cluster).filter(_AFTER_PARENTS), MOVE_BATCH):
        links = table(Dependency, cluster.database).filter(job_id__in=page, pending=True)
        unready = links.filter(parent__cluster=cluster.name, parent__finished_at__isnull=True)
        ready = set(page) - set(unready.values_list("job_id", flat=True).distinct())
        yield len(_forward_jobs(cluster, set(), ready)) if ready else 0


def _forward_jobs(cluster: ClusterConfig, reserved: set[Gate], ids: Collection[UUID]) -> list[UUID]:
    """`reserved` gathers, over a pass, the keys that are kept at the source for jobs that cannot leave it."""
    db, target = cluster.database, _target_of(cluster)
    with atomic(db):
        lock_names(db, [f"{cluster.name} forwarding"])
        now = clock.now(db)
        rows = among(_jobs(cluster), ids).filter(unindexed(Q(status=Job.Status.HELD) | _AFTER_PARENTS))
        jobs = list(skipping_locked(rows).only("name", "status", "run_after", "unique_key", *keys.FIELDS))
        kept = deletion.kept_by_project(Job, db, ids) if target.database != db else set()
        kept |= _bound_among({job.pk: job.name for job in jobs}, cluster, target)
        due = [job for job in jobs if job.pk in kept and job.status == Job.Status.HELD and job.run_after <= now]
        queued = _queue_at_source(cluster, target, due, now)
        reserved.update(gate for job in due for gate in gates_of(job))
        free = [job for job in jobs if job.pk not in kept]
        gates = {gate for job in free for gate in gates_of(job)}
        holders = suspended_jobs.singleton_holders(cluster, gates)
        free = [job for job in free if job.pk in holders or set(gates_of(job)).isdisjoint(holders.values())]
        busy = reserved | _keys_at_work(cluster, gates, now)
        leaving = [job.pk for job in free if busy.isdisjoint(gates_of(job))]
        # The move would wait for the callers that they have absorbed. They go with a later pass.
        pinned = uniqueness.find_pinned(db, {job.pk for job in free if job.unique_key}.intersection(leaving))
        table(Job, db).filter(pk__in=pinned).update(absorbs_duplicates=False)
        leaving = [pk for pk in leaving if pk not in pinned]
        move = protocol.begin(Job, cluster, target, leaving)
    return queued + (protocol.finish(cluster, move) if move else leaving)


def _bound_among(names: dict[UUID, str], cluster: ClusterConfig, target: ClusterConfig) -> set[UUID]:
    if target.database == cluster.database:
        return set()
    bound = {name for name in set(names.values()) if _is_bound_here(name, cluster, target)}
    by_their_steps = suspended_jobs.kept_by_atomic_steps(cluster.database, names)
    return by_their_steps | {pk for pk, name in names.items() if name in bound}


def _is_bound_here(name: str, cluster: ClusterConfig, target: ClusterConfig) -> bool:
    return target.database != cluster.database and catalog.find_or_assume(name).bound_database == cluster.database


def _with_keys(cluster: ClusterConfig, gates: set[Gate]) -> Iterator[tuple[str, QuerySet[Job]]]:
    for kind in KINDS:
        if wanted := [gate.key for gate in gates if gate.kind == kind]:
            yield kind, _jobs(cluster).filter(finished_at__isnull=True, **{f"{kind}_key__in": wanted})


def _keys_of(cluster: ClusterConfig, gates: set[Gate], holders: Q) -> set[Gate]:
    return {
        Gate(kind, key)
        for kind, jobs in _with_keys(cluster, gates)
        for key in jobs.filter(holders).values_list(f"{kind}_key", flat=True).distinct()
    }


def _keys_at_work(cluster: ClusterConfig, gates: set[Gate], now: datetime) -> set[Gate]:
    """A job that waits in its bucket for a later time is held again, and goes with the rest of its key.

    Otherwise one that keeps snoozing would starve them. One that waits for its parents never starts from there.
    """
    for _, jobs in _with_keys(cluster, gates):
        not_due = skipping_locked(jobs.filter(status=Job.Status.QUEUED, run_after__gt=now))
        _jobs(cluster).filter(pk__in=list(not_due.values_list("pk", flat=True)[:BATCH])).update(status=Job.Status.HELD)
    yet_to_start = Q(status__in=[Job.Status.QUEUED, Job.Status.CLAIMED]) | _AT_A_LIMIT
    # A rate counts starts, so a job that has started no longer holds its key.
    rates = {gate for gate in gates if gate.kind == RATE}
    slots = _keys_of(cluster, gates - rates, yet_to_start | Q(status=Job.Status.RUNNING))
    return slots | _keys_of(cluster, rates, yet_to_start)


def _queue_at_source(cluster: ClusterConfig, target: ClusterConfig, jobs: list[Job], now: datetime) -> list[UUID]:
    """Jobs that cannot leave this database run here, when the target has done with their keys."""
    gates = {gate for job in jobs for gate in gates_of(job)}
    taken = _keys_of(cluster, gates, _MOVING) | _keys_of(target, gates, Q(run_after__lte=now) & ~_AFTER_PARENTS)
    if ids := [job.pk for job in jobs if taken.isdisjoint(gates_of(job))]:
        _jobs(cluster).filter(pk__in=ids).update(status=Job.Status.QUEUED)
        notifications.send(cluster.database, cluster.name, notifications.Hint(notifications.Topic.BUCKETS))
    return ids


def forward_schedules(cluster: ClusterConfig) -> Iterator[int]:
    """Raises at the end if some can never go. They go on firing here, and their jobs are forwarded."""
    stuck: list[str] = []
    for page in by_id(table(Schedule, cluster.database).filter(cluster=cluster.name, move_id__isnull=True), MOVE_BATCH):
        # A turn that ends well clears the problem on record, so none ends just before the problem is raised again.
        if (forwarded := _forward_schedules(cluster, page, stuck)) or len(page) == MOVE_BATCH:
            yield len(forwarded)
    if stuck:
        more = f" So do {len(stuck) - 1} more." if len(stuck) > 1 else ""
        raise MoveFailed(f"{stuck[0]}{more}")


def _forward_schedules(cluster: ClusterConfig, ids: list[UUID], stuck: list[str]) -> list[UUID]:
    db, target = cluster.database, _target_of(cluster)
    # A code schedule that arrived before any process had declared it there might be retired.
    from_code.declare(target)
    with atomic(db):
        lock_names(db, [f"{cluster.name} forwarding"])
        schedules = list(
            skipping_locked(table(Schedule, db).filter(pk__in=ids, cluster=cluster.name, move_id__isnull=True))
        )
        kept = deletion.kept_by_project(Schedule, db, ids) if target.database != db else set()
        namesakes = table(Schedule, target.database).filter(cluster=target.name, name__in=[s.name for s in schedules])
        taken = set(namesakes.exclude(pk__in=ids).values_list("name", flat=True))
        gates_by_id = {}
        for schedule in schedules:
            if schedule.pk in kept:
                stuck.append(f"The schedule {schedule.name} stays, because a foreign key of the project refers to it.")
            elif _is_bound_here(schedule.job_name, cluster, target):
                stuck.append(f"The schedule {schedule.name} stays, because its job commits in the database {db!r}.")
            elif schedule.name in taken and schedule.status != Schedule.Status.RETIRED:
                stuck.append(f"The schedule {schedule.name} stays, because {target.name!r} has one of that name.")
            else:
                gates_by_id[schedule.pk] = _gates_of_occurrences(cluster, schedule)
        wanted: set[Gate] = set().union(*gates_by_id.values())
        busy = {*suspended_jobs.singleton_holders(cluster, wanted).values()}
        busy |= _keys_at_work(cluster, wanted, clock.now(db))
        leaving = [pk for pk, gates in gates_by_id.items() if busy.isdisjoint(gates)]
        move = protocol.begin(Schedule, cluster, target, leaving)
    return protocol.finish(cluster, move) if move else leaving


def _gates_of_occurrences(cluster: ClusterConfig, schedule: Schedule) -> set[Gate]:
    try:
        row = occurrences.template(cluster, schedule, catalog.find_or_assume(schedule.job_name))
    except (JobMasterError, ValueError, TypeError):
        # A broken schedule fires nothing until it is mended, and may move like any other.
        return {Gate(SINGLETON, schedule.singleton_key or schedule.name)}
    return {Gate(kind, key) for kind in KINDS if (key := row.get(f"{kind}_key"))}
