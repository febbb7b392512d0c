"""Where a suspended job waits. That follows from the step that it stopped at, which is read under the job's lock.

So a signal or a job's end is never missed: it is either seen here, or finds the job waiting and wakes it. A wait with
an end is a `run_after` like any other, and one without is blocked. Neither is looked at meanwhile.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery

from jobmaster.models import Dependency, Job, Signal, Step
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import waiting

For = Job.SuspendedFor
FIELDS = ("suspended_for", "suspended_step")
NOT_SUSPENDED = dict.fromkeys(FIELDS)


class Wait(NamedTuple):
    reason: Job.SuspendedFor
    # None if only a signal or other jobs can end it.
    until: datetime | None


def waits_of(db: str, steps: Mapping[UUID, str], now: datetime) -> dict[UUID, Wait]:
    """`steps` has the name of the step at which each job has stopped."""
    waits = dict.fromkeys(steps, Wait(For.WORKER, now))
    if not steps:
        return waits
    signal = table(Signal, db).filter(job_id=OuterRef("job_id"), name=OuterRef("name")).values("pk")
    link = table(Dependency, db).filter(job_id=OuterRef("job_id")).order_by("-pending").values("pending")
    rows = _unfinished(db, list(steps)).filter(name__in=set(steps.values()))
    for pk, name, kind, due_at, has_signal, has_pending_link in rows.values_list(
        "job_id", "name", "kind", "due_at", Subquery(signal[:1]), Subquery(link[:1])
    ):
        if name != steps[pk]:
            continue
        if kind == Step.Kind.SLEEP:
            waits[pk] = Wait(For.TIME, due_at)
        elif kind == Step.Kind.RECEIVE and not has_signal:
            waits[pk] = Wait(For.SIGNAL, due_at)
        elif kind == Step.Kind.JOIN and has_pending_link:
            waits[pk] = Wait(For.JOBS, None)
    return waits


def _unfinished(db: str, ids: Sequence[UUID]) -> QuerySet[Step]:
    return among(table(Step, db), ids, "job_id").filter(finished_at=None).order_by()


def wake(db: str, jobs: Sequence[Job], now: datetime) -> None:
    """What they waited for has come. The caller holds their locks, and has loaded `waiting.FIELDS`."""
    if jobs:
        among(table(Job, db), [job.pk for job in jobs]).update(suspended_for=For.WORKER, run_after=now)
        for job in jobs:
            job.run_after = now
        waiting.let_wait(db, jobs, now)


def wait_again(db: str, jobs: Sequence[Job], now: datetime) -> None:
    """For suspended jobs that have stood still for a move. The caller has loaded FIELDS too."""
    stopped = {job.pk: str(job.suspended_step) for job in jobs if job.suspended_for != For.WORKER}
    waits = waits_of(db, stopped, now)
    woken = {pk for pk, wait in waits.items() if wait.reason == For.WORKER}
    blocked = {pk: wait.reason for pk, wait in waits.items() if wait.until is None}
    for reason in set(blocked.values()):
        alike = among(table(Job, db), [pk for pk, its in blocked.items() if its == reason])
        alike.update(status=Job.Status.BLOCKED, blocked_on=reason, blocked_key="")
    wake(db, [job for job in jobs if job.pk in woken], now)
    waiting.let_wait(db, [job for job in jobs if job.pk not in woken and job.pk not in blocked], now)


def end_sleeps(db: str, ids: Sequence[UUID], now: datetime) -> None:
    _unfinished(db, ids).filter(kind=Step.Kind.SLEEP, due_at__gt=now).update(due_at=now)


def reopen(db: str, revived: Sequence[UUID]) -> None:
    """Each wait for a signal that got none begins again, with its whole timeout."""
    receives = among(table(Step, db), revived, "job_id").filter(kind=Step.Kind.RECEIVE)
    receives.filter(unindexed(Q(timed_out=True) | Q(finished_at=None))).delete()


def forget_steps(db: str, revived: Sequence[UUID]) -> None:
    for part in (Step, Signal):
        among(table(part, db), revived, "job_id").only("pk").delete()
    among(table(Dependency, db), revived, "job_id").filter(is_join=True).delete()
