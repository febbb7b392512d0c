"""What an operator can do to jobs: retry, cancel, run now and release."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from jobmaster.exceptions import InvalidTransition, UnknownJob
from jobmaster.models import Job
from jobmaster.models.django_internals import is_sliced
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.paging import values_by_id
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.jobs import atomic_jobs, dependencies, finish, recover, suspension, transitions, waiting
from jobmaster.store.limits import keys, waitlist


@dataclass(frozen=True)
class Operation:
    applies_to: Q
    # Completes "Only ...".
    rule: str
    change: Callable[[ClusterConfig, list[Job], datetime], None]

    def apply_to(self, job: Job) -> None:
        """Raise `InvalidTransition` unless it applies. The instance is brought up to date either way."""
        current = lookup.get_job(job.pk)
        cluster = clusters.get(current.cluster)
        cluster.require_writable()
        changed = self.apply_to_batch(cluster, table(Job, cluster.database), {current.pk: current.status})
        try:
            job.refresh_from_db(using=cluster.database)
        except Job.DoesNotExist:
            if not changed:
                raise UnknownJob(f"Job {job.pk} has just been moved or purged.") from None
        if not changed:
            state = "being moved to another database" if job.move_id else job.status
            raise InvalidTransition(f"Job {job.pk} is {state}. Only {self.rule}.")

    def apply_to_all(self, selected: QuerySet[Job]) -> int:
        """One transaction for each batch. Archived jobs are passed over, or refused if there are no others."""
        db = clusters.write_database(selected)
        selected = selected.using(db)
        if is_sliced(selected):
            selected = table(Job, db).filter(pk__in=list(selected.values_list("pk", flat=True)))
        changed, archived = 0, None
        # In the order of their ids, so that parents come before their dependants, and no job comes twice.
        for page in values_by_id(selected.filter(self.applies_to), BATCH, "cluster", "status"):
            for name in {name for _, name, _ in page}:
                if (cluster := clusters.get(name)).is_archived:
                    archived = cluster
                else:
                    statuses = {pk: status for pk, its, status in page if its == name}
                    changed += len(self.apply_to_batch(cluster, selected, statuses))
        if archived and not changed:
            archived.require_writable()
        return changed

    def apply_to_batch(self, cluster: ClusterConfig, selected: QuerySet[Job], statuses: dict[UUID, str]) -> list[UUID]:
        """Returns those that it changed.

        `statuses` are the jobs' when they were selected. One that has gone on since may have left the selection.
        """
        db = cluster.database
        with atomic(db):
            # It may have been archived while we waited for its lock.
            rows = among(table(Job, db), statuses).filter(
                unindexed(self.applies_to & ~Q(cluster__in=clusters.archived_names()))
            )
            jobs = list(rows.order_by("pk").select_for_update(no_key=True).only(*waiting.FIELDS, *keys.FIELDS))
            gone_on = {job.pk for job in jobs if job.status != statuses[job.pk]}
            left = gone_on.difference(among(selected, gone_on).values_list("pk", flat=True))
            jobs = [job for job in jobs if job.pk not in left]
            if jobs:
                self.change(cluster, jobs, clock.now(db))
        return [job.pk for job in jobs]


def _update(cluster: ClusterConfig, jobs: list[Job], **columns: Any) -> None:
    among(table(Job, cluster.database), [job.pk for job in jobs]).update(**columns)


def _retry(cluster: ClusterConfig, jobs: list[Job], now: datetime) -> None:
    # Without its overlap policy an occurrence waits for its key, and is not skipped again.
    _update(
        cluster,
        jobs,
        status=Job.Status.BLOCKED,
        blocked_on=Job.BlockedOn.DEPENDENCIES,
        run_after=now,
        finished_at=None,
        retries_used=0,
        error="",
        progress=None,
        overlap=None,
        expires_at=None,
        unfit=False,
        gates_passed=0,
        # It stays here, if it was on its way to an archive.
        move_id=None,
        **suspension.NOT_SUSPENDED,
    )
    suspension.reopen(cluster.database, [job.pk for job in jobs])
    dependants = dependencies.reopen(cluster.database, [job.pk for job in jobs])
    for job in jobs:
        job.run_after = now
    waiting.let_wait(cluster.database, [job for job in jobs if job.pk not in dependants], now)


def _restart(cluster: ClusterConfig, jobs: list[Job], now: datetime) -> None:
    suspension.forget_steps(cluster.database, [job.pk for job in jobs])
    _retry(cluster, jobs, now)


def _cancel(cluster: ClusterConfig, jobs: list[Job], now: datetime) -> None:
    db = cluster.database
    unclaimed = [job for job in jobs if job.status in Job.WAITING]
    finish.without_running(db, dict.fromkeys(unclaimed, transitions.CANCELLED), Job.Status.CANCELLED, now)
    waitlist.advance_after_commit(cluster, {gate for job in unclaimed for gate in keys.gates_of(job)})
    # An atomic job's request to cancel itself would roll back, and take the other cancellations along.
    caller = atomic_jobs.running_here()
    # These keep their slots until their worker has stopped them.
    if claimed := [job for job in jobs if job.status in Job.ACTIVE and job.pk != caller]:
        _update(cluster, claimed, cancel_requested=True, absorbs_duplicates=False)
        notifications.send(db, cluster.name, Hint(Topic.CLAIMS))


def _run_now(cluster: ClusterConfig, jobs: list[Job], now: datetime) -> None:
    later = [job for job in jobs if job.run_after > now]
    _update(cluster, later, run_after=now)
    suspension.end_sleeps(cluster.database, [job.pk for job in later], now)
    for job in later:
        job.run_after = now
    waiting.let_wait(cluster.database, later, now)


def _release(cluster: ClusterConfig, jobs: list[Job], now: datetime) -> None:
    recover.take_back(cluster, [job.pk for job in jobs], "An operator released it.")
    notifications.send(cluster.database, cluster.name, Hint(Topic.CLAIMS))


# A record of missed instants is the only skipped job with neither an instant nor an expiry of its own.
_RECORD_OF_MISSED_INSTANTS = Q(status=Job.Status.SKIPPED, scheduled_for__isnull=True, expires_at__isnull=True)

RETRY = Operation(
    Q(status__in=[Job.Status.FAILED, Job.Status.CANCELLED, Job.Status.SKIPPED], finished_at__isnull=False)
    & ~_RECORD_OF_MISSED_INSTANTS,
    "a failed, cancelled or skipped job can be retried, and not a record of missed instants",
    _retry,
)
RESTART = replace(RETRY, change=_restart)
CANCEL = Operation(
    (Q(status=Job.Status.HELD) | Q(status=Job.Status.QUEUED) | Q(status__in=Job.ACTIVE))
    | (Q(status=Job.Status.BLOCKED) & ~Q(blocked_on=Job.BlockedOn.MOVE)),
    "an unfinished job can be cancelled",
    _cancel,
)
RUN_NOW = Operation(
    (Q(status=Job.Status.HELD) | Q(status=Job.Status.QUEUED)) & ~Q(suspended_for=Job.SuspendedFor.SIGNAL),
    "a held or queued job can be run now, and not one that waits for a signal",
    _run_now,
)
RELEASE = Operation(Q(status__in=Job.ACTIVE), "a claimed or running job can be released", _release)
