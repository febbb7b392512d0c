"""Retention of what is not a job: retired schedules, cluster events and finished purge requests."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.db.models import QuerySet

from jobmaster.models import Job, Log, Purge, Schedule
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.paging import Walk
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, skipping_locked, table
from jobmaster.store.moves import deletion, protocol
from jobmaster.store.upkeep import purge_jobs

_REQUESTS_ARE_KEPT = timedelta(days=7)


def purge_schedules(cluster: ClusterConfig, before: datetime) -> Iterator[int]:
    # One that code still declares is the only record that an operator retired it. Without it, it would be made anew.
    retired = table(Schedule, cluster.database).filter(
        cluster=cluster.name,
        status=Schedule.Status.RETIRED,
        retired_at__lt=before,
        code_digest="",
        move_id__isnull=True,
    )
    return Walk("retired_at").steps(retired, partial(_purge_schedules, cluster, retired), protocol.MOVE_BATCH)


def _purge_schedules(cluster: ClusterConfig, retired: QuerySet[Schedule], ids: list[UUID]) -> list[UUID]:
    db, archive = cluster.database, purge_jobs.archive_of(cluster)
    unkept = set(ids) - deletion.kept_by_project(Schedule, db, ids)
    if not archive or archive.database != db:
        # Jobs that outlive their schedule go on without one.
        survivors = table(Job, db).filter(schedule__in=retired.filter(pk__in=unkept), schedule__isnull=False)
        while page := list(survivors.values_list("pk", flat=True)[:BATCH]):
            with atomic(db):
                table(Job, db).filter(pk__in=page).update(schedule=None)
    with atomic(db):
        locked = set(retired.filter(pk__in=unkept).select_for_update(skip_locked=True).values_list("pk", flat=True))
        leaving = locked - deletion.kept_by_project(Schedule, db, locked)
        move = protocol.begin(Schedule, cluster, archive, leaving) if archive else None
        if not archive:
            deletion.remove(Schedule, db, leaving)
    return protocol.finish(cluster, move) if move else list(leaving)


def purge_events(cluster: ClusterConfig, before: datetime) -> Iterator[int]:
    db = cluster.database
    old = table(Log, db).filter(cluster=cluster.name, job__isnull=True, created_at__lt=before).order_by("created_at")
    while old.exists():
        archive = purge_jobs.archive_of(cluster)
        with atomic(db):
            lines = list(skipping_locked(old)[:BATCH])
            rows = table(Log, db).filter(pk__in=[line.pk for line in lines])
            if archive and archive.database == db:
                rows.update(cluster=archive.name)
            else:
                if archive:
                    _copy_events(lines, archive)
                deletion.delete(rows)
        if not lines:
            return
        yield len(lines)


def _copy_events(lines: list[Log], archive: ClusterConfig) -> None:
    """An event never changes, so it needs no freezing: a copy from an interrupted move is known by its content."""
    there = table(Log, archive.database).filter(cluster=archive.name, job__isnull=True)
    with protocol.explained(archive.name, archive.database), atomic(archive.database):
        lock_names(archive.database, [f"{archive.name} events"])
        known = set(
            there.filter(created_at__in={line.created_at for line in lines}).values_list("created_at", "message")
        )
        new = [line for line in lines if (line.created_at, line.message) not in known]
        for line in new:
            line.pk, line.cluster = None, archive.name
        table(Log, archive.database).bulk_create(new)


def forget_requests(cluster: ClusterConfig) -> None:
    db = cluster.database
    before = clock.now(db) - min(_REQUESTS_ARE_KEPT, cluster.retention_ttl or _REQUESTS_ARE_KEPT)
    old = table(Purge, db).filter(cluster=cluster.name, finished_at__lt=before)
    deletion.delete(table(Purge, db).filter(pk__in=list(old.values_list("pk", flat=True)[:BATCH])))
