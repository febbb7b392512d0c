"""What changes in a job or schedule when it joins a cluster, and how it goes back to work there."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet

from jobmaster.models import Dependency, Job, Log, Schedule
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import among, flagged, unindexed
from jobmaster.store.db.dialects.copying import copy_rows
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.jobs import dependencies, finish, idempotency, suspension, waiting
from jobmaster.store.moves import deletion
from jobmaster.store.moves.deletion import Movable
from jobmaster.values import bounds


def reassign(model: Movable, db: str, ids: Collection[UUID], target: str) -> None:
    """A move within one database. The caller holds the rows' locks."""
    if model is Job:
        table(Job, db).filter(pk__in=ids).update(cluster=target, absorbs_duplicates=False)
        table(Log, db).filter(job_id__in=ids).update(cluster=target)
        idempotency.follow(db, ids, target)
    else:
        schedules = list(table(Schedule, db).filter(pk__in=ids))
        _rename_retired_namesakes(schedules, db, target)
        for schedule in schedules:
            table(Schedule, db).filter(pk=schedule.pk).update(cluster=target, name=schedule.name)
    resume(model, db, ids, target)


def insert_copies(originals: QuerySet[Any], ids: Collection[UUID], db: str, target: str) -> None:
    """`ids` are those of the `originals`."""
    if originals.model is Schedule:
        schedules = list(originals.all())
        for schedule in schedules:
            schedule.cluster, schedule.is_copy = target, True
        _rename_retired_namesakes(schedules, db, target)
        table(Schedule, db).bulk_create(schedules)
        return
    repeated = _at_taken_instants(originals, db)
    copy_rows(originals.exclude(pk__in=repeated), db, cluster=target, is_copy=True)
    if repeated:
        copy_rows(originals.filter(pk__in=repeated), db, cluster=target, is_copy=True, schedule_id=None)
    idempotency.follow(db, ids, target)
    job_ids = deletion.keys_of(ids)
    for part in deletion.PARTS:
        for page in _pages(table(part, originals.db), job_ids):
            copy_rows(page, db, **({"cluster": target} if part is Log else {}))


def _pages(parts: QuerySet[Any], job_ids: list[str]) -> Iterator[QuerySet[Any]]:
    """By job first: ordered by id alone, the planner might read the whole table."""
    parts = parts.order_by("job_id", "pk")
    keys = rest = among(parts, job_ids, "job_id").values_list("job_id", "pk")
    while page := list(rest[:BATCH]):
        yield among(parts, [pk for _, pk in page])
        if len(page) < BATCH:
            return
        job_id, pk = page[-1]
        rest = keys.filter(Q(job_id__gt=job_id) | Q(pk__gt=pk), job_id__gte=job_id)


def _rename_retired_namesakes(schedules: list[Schedule], db: str, target: str) -> None:
    """A name may be used and retired many times, and an archive has to hold them all."""
    namesakes = table(Schedule, db).filter(cluster=target, name__in=[schedule.name for schedule in schedules])
    taken = set(namesakes.values_list("name", flat=True))
    for schedule in schedules:
        if schedule.name in taken and schedule.status == Schedule.Status.RETIRED:
            schedule.name = f"{schedule.name[: bounds.NAME_LENGTH - 33]}~{schedule.pk.hex}"


def _at_taken_instants(jobs: QuerySet[Job], db: str) -> list[UUID]:
    """Backfills in two databases at once can give one instant two jobs. The second must not jam every move."""
    scheduled = jobs.filter(unindexed(Q(schedule_id__isnull=False, scheduled_for__isnull=False)))
    occurrences = list(scheduled.values_list("pk", "schedule_id", "scheduled_for"))
    there = table(Job, db).filter(
        schedule_id__in={schedule_id for _, schedule_id, _ in occurrences},
        scheduled_for__in={instant for _, _, instant in occurrences},
    )
    taken = set(there.values_list("schedule_id", "scheduled_for"))
    return [pk for pk, schedule_id, instant in occurrences if (schedule_id, instant) in taken]


def resume(model: Movable, db: str, ids: Collection[UUID], cluster: str) -> None:
    """Let rows that stood still for a move go on, in the cluster that they are in now."""
    if not ids:
        return
    rows: QuerySet[Any] = among(table(model, db), ids)
    rows.filter(move_id__isnull=False).update(move_id=None, is_copy=False)
    if model is Schedule:
        notifications.send(db, cluster, notifications.Hint(notifications.Topic.SCHEDULES))
        return
    fields = ("unique_key", "attempts", "started_at", *waiting.FIELDS, *suspension.FIELDS)
    unfinished = list(rows.filter(unindexed(Q(status__in=Job.WAITING))).only(*fields))
    if suspended := [job for job in unfinished if job.suspended_for]:
        suspension.wait_again(db, suspended, clock.now(db))
        finish.review_after_commit(db, table(Dependency, db).filter(job_id__in=[job.pk for job in suspended]))
    if jobs := [job for job in unfinished if not job.suspended_for]:
        # A parent may have ended while its dependant stood still, so every link is reviewed again.
        dependants = dependencies.reopen(db, [job.pk for job in jobs])
        rows.filter(pk__in=dependants).update(status=Job.Status.BLOCKED, blocked_on=Job.BlockedOn.DEPENDENCIES)
        waiting.let_wait(db, [job for job in jobs if job.pk not in dependants], clock.now(db))
        _absorb_duplicates_again(db, jobs, cluster)


def _absorb_duplicates_again(db: str, jobs: Sequence[Job], cluster: str) -> None:
    """Unless another job already does so for the key. Then both run."""
    keyed = {
        (job.name, job.unique_key): job.pk for job in jobs if job.unique_key and not (job.attempts or job.started_at)
    }
    if keyed:
        absorbing = flagged(table(Job, db), "absorbs_duplicates").filter(
            cluster=cluster,
            name__in={name for name, _ in keyed},
            unique_key__in={key for _, key in keyed},
        )
        free = keyed.keys() - set(absorbing.values_list("name", "unique_key"))
        with suppress(IntegrityError), transaction.atomic(using=db):
            table(Job, db).filter(pk__in=[keyed[key] for key in free]).update(absorbs_duplicates=True)
