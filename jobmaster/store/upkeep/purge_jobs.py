"""Purging finished jobs, or moving them to the cluster's archive. Nothing unfinished is ever touched.

Each step is one small transaction that skips locked rows, so purgers wait neither for each other nor for workers.
"""

import logging
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import UUID

from django.db.models import F, QuerySet

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, Job, Purge
from jobmaster.models.django_internals import is_sliced
from jobmaster.store.cluster import clusters, events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import among, in_index_order
from jobmaster.store.db.paging import Walk, batches, values_by_id
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.moves import deletion, protocol

_COUNTED_AT_ONCE = 10_000
_START_OF_TIME, _END_OF_TIME = datetime(1000, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Selection:
    cluster: ClusterConfig
    finished_before: datetime
    statuses: tuple[str, ...] = Job.FINISHED


@dataclass
class Progress:
    # Where a purge has come to in each status.
    places: dict[str, Walk] = field(default_factory=dict)
    # How often it has met a job that a foreign key or a dependant keeps.
    kept: int = 0
    # Jobs that somebody else had locked or was moving. They may yet be left where they are.
    missed: int = 0


def expired(cluster: ClusterConfig) -> Selection | None:
    """None if the cluster keeps its jobs for ever."""
    return Selection(cluster, _ago(cluster, cluster.retention_ttl)) if cluster.retention_ttl else None


def older_than(cluster: ClusterConfig, age: timedelta, statuses: tuple[str, ...] = Job.FINISHED) -> Selection:
    cluster.require_writable()
    if age < timedelta(0):
        raise InvalidOption("older_than: must not be negative")
    if unfinished := [str(status) for status in statuses if status not in Job.FINISHED]:
        raise InvalidOption(f"status: only finished jobs can be purged, and {unfinished[0]!r} is not a finished status")
    return Selection(cluster, _ago(cluster, age), tuple(dict.fromkeys(statuses)))


def _ago(cluster: ClusterConfig, age: timedelta) -> datetime:
    now = clock.now(cluster.database)
    return now - min(age, now - _START_OF_TIME)


def _jobs(selection: Selection) -> QuerySet[Job]:
    return table(Job, selection.cluster.database).filter(
        cluster=selection.cluster.name,
        status__in=[status for status in selection.statuses if status in Job.FINISHED],
        finished_at__isnull=False,
        finished_at__lt=selection.finished_before,
    )


def count(selection: Selection, at_most: int | None = None) -> int:
    """Jobs that a foreign key or a dependant will keep are counted too."""
    return _jobs(selection).values("status")[:at_most].count()


def foresee(selection: Selection, at_most: int) -> tuple[int, int]:
    """Of so many of its jobs, how many would leave, and how many would be kept."""
    ids = list(_jobs(selection).values_list("pk", flat=True)[:at_most])
    staying = sum(len(kept(selection.cluster, page)) for page in batches(ids))
    return len(ids) - staying, staying


def purge(selection: Selection, progress: Progress | None = None) -> Iterator[int]:
    """Yields the jobs removed, or moved, by each step. With the `progress` of an earlier one, it goes on from there."""
    cluster, progress = selection.cluster, progress or Progress()
    purge_batch = partial(_purge_batch, cluster, selection.finished_before, progress)
    if cluster.archive_to:
        protocol.finish_interrupted(cluster)
    for status in selection.statuses:
        jobs = _jobs(selection).filter(status=status)
        walk = progress.places.setdefault(status, Walk("finished_at"))
        yield from walk.steps(jobs, purge_batch, _batch_size(cluster))


def purge_jobs(jobs: QuerySet[Job]) -> Iterator[int]:
    """The finished ones of any selection. Archived jobs are passed over, or refused if there are no others."""
    db = clusters.write_database(jobs)
    jobs = jobs.using(db)
    if is_sliced(jobs):
        jobs = table(Job, db).filter(pk__in=list(jobs.values_list("pk", flat=True)))
    archived, any_writable = None, False
    finished = jobs.filter(status__in=Job.FINISHED, finished_at__isnull=False)
    for page in values_by_id(finished, protocol.MOVE_BATCH, "cluster"):
        for name in {name for _, name in page}:
            if (cluster := clusters.get(name)).is_archived:
                archived = cluster
            else:
                any_writable = True
                yield len(_purge_batch(cluster, _END_OF_TIME, Progress(), [pk for pk, its in page if its == name]))
    if archived and not any_writable:
        archived.require_writable()


def kept(cluster: ClusterConfig, ids: Collection[UUID]) -> set[UUID]:
    """Those of a batch that a purge would leave, because of a dependant or a foreign key."""
    return deletion.kept_by_dependants(ids) | deletion.kept_by_project(Job, cluster.database, ids)


def purge_ids(cluster: ClusterConfig, ids: list[UUID], finished_by: datetime) -> list[UUID]:
    """Returns those that have gone. They go to this `cluster`'s archive, whatever its row says by now."""
    before = finished_by + timedelta(microseconds=1)
    return [pk for page in batches(ids, _batch_size(cluster)) for pk in _purge_batch(cluster, before, Progress(), page)]


def _batch_size(cluster: ClusterConfig) -> int:
    return protocol.MOVE_BATCH if cluster.archive_to else BATCH


def archive_of(cluster: ClusterConfig) -> ClusterConfig | None:
    """Raises unless it can take rows now."""
    if not cluster.archive_to:
        return None
    archive = clusters.get(cluster.archive_to)
    if not archive.is_archived:
        raise protocol.MoveFailed(f"Nothing is archived, because the cluster {archive.name!r} is not an archived one.")
    protocol.require_reachable(archive.name, archive.database)
    return archive


def _purge_batch(cluster: ClusterConfig, before: datetime, progress: Progress, ids: list[UUID]) -> list[UUID]:
    db, archive = cluster.database, archive_of(cluster)
    # Purgers read the same pages, and a job stays in its page for as long as another is moving it.
    if archive and not among(table(Job, db), ids).filter(move_id=None).count():
        progress.missed += len(ids)
        return []
    # Before the transaction, since it may ask other databases.
    unneeded = set(ids) - deletion.kept_by_dependants(ids)
    with atomic(db):
        # By id alone, so that the planner takes no other index. What may have changed is checked under the lock.
        rows = among(table(Job, db), unneeded).select_for_update(skip_locked=True)
        statuses = {
            pk: status
            for pk, status, name, finished_at, move_id in rows.values_list(
                "pk", "status", "cluster", "finished_at", "move_id"
            )
            if name == cluster.name and finished_at and finished_at < before and not move_id
        }
        unneeded -= deletion.kept_by_project(Job, db, unneeded)
        leaving = statuses.keys() & unneeded
        if archive:
            move = protocol.begin(Job, cluster, archive, leaving)
        else:
            move = None
            deletion.remove(Job, db, leaving)
            # A link to a parent that did not succeed stays with its dependant, which retry() must not set free.
            succeeded = [pk for pk in leaving if statuses[pk] == Job.Status.SUCCEEDED]
            deletion.delete(among(table(Dependency, db), succeeded, "parent_id"))
    gone = protocol.finish(cluster, move) if move else list(leaving)
    progress.kept += len(ids) - len(unneeded)
    progress.missed += len(unneeded) - len(gone)
    return gone


def request_purge(selection: Selection, requested_by: str) -> Purge:
    """Coordinators carry it out. They also count a large one, whose total is 0 until then."""
    cluster, total = selection.cluster, count(selection, _COUNTED_AT_ONCE)
    request = table(Purge, cluster.database).create(
        cluster=cluster.name,
        finished_before=selection.finished_before,
        statuses=[str(status) for status in selection.statuses],
        total=total if total < _COUNTED_AT_ONCE else 0,
        requested_by=requested_by[:255],
        archive_to=cluster.archive_to or "",
        created_at=clock.now(cluster.database),
    )
    notifications.send(cluster.database, cluster.name, notifications.Hint(notifications.Topic.HOUSEKEEPING))
    return request


def carry_out_requests(cluster: ClusterConfig) -> Iterator[int]:
    """Coordinators share a request as any two purgers do. One whose row is deleted stops.

    It is done only after a pass that missed no job, since whoever had that job may have died.
    """
    db = cluster.database
    unfinished = table(Purge, db).filter(cluster=cluster.name, finished_at__isnull=True)
    later = unfinished
    while request := later.order_by("pk").first():
        later = unfinished.filter(pk__gt=request.pk)
        row, progress = table(Purge, db).filter(pk=request.pk), Progress()
        if request.archive_to not in (None, cluster.archive_to or ""):
            _stop_request(cluster, request)
            continue
        selection = Selection(cluster, request.finished_before, tuple(request.statuses))
        if not request.total:
            total = yield from _count_in_steps(selection)
            # Only the first count is whole: nobody purges before it is stored.
            row.filter(total=0).update(total=total)
        for removed in purge(selection, progress):
            if not row.update(done=F("done") + removed):
                break
            yield removed
        with atomic(db):
            if not progress.missed and row.filter(finished_at__isnull=True).update(finished_at=clock.now(db)):
                events.record(cluster, f"The purge requested by {request.requested_by or 'an operator'} is done.")


def _count_in_steps(selection: Selection) -> Generator[int, None, int]:
    total = 0
    for status in selection.statuses:
        rest = ends = _jobs(selection).filter(status=status).order_by("finished_at").values_list("finished_at")
        while edge := in_index_order(rest[_COUNTED_AT_ONCE - 1 : _COUNTED_AT_ONCE]):
            total += rest.filter(finished_at__lte=edge[0][0]).count()
            rest = ends.filter(finished_at__gt=edge[0][0])
            yield 0
        total += rest.count()
    return total


def _stop_request(cluster: ClusterConfig, request: Purge) -> None:
    """Nobody agreed to delete what was to be archived, or to send it elsewhere."""
    db = cluster.database
    clusters.forget()
    # This process may be the one that has yet to hear of a change.
    if request.archive_to == (clusters.get(cluster.name).archive_to or ""):
        return
    with atomic(db):
        if table(Purge, db).filter(pk=request.pk, finished_at=None).update(finished_at=clock.now(db), was_stopped=True):
            who = request.requested_by or "an operator"
            events.record(
                cluster, f"The purge requested by {who} has stopped: ARCHIVE_TO has changed.", logging.WARNING
            )
