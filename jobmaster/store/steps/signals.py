"""Sending a signal to a job."""

from datetime import datetime
from functools import partial
from uuid import UUID

from django.db.models import Q

from jobmaster.exceptions import InvalidOption, UnknownJob
from jobmaster.models import Job, Signal, Step
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs import enqueue, suspension, waiting
from jobmaster.store.moves import destination
from jobmaster.values import bounds, payload
from jobmaster.values.text import clean_name

_FIELDS = (*waiting.FIELDS, *suspension.FIELDS, "move_id", "is_copy")


def send(job_id: UUID, name: str, value: object) -> bool:
    """Returns whether it counts. In another database's transaction it is sent after the commit, and foreseen now."""
    try:
        name = clean_name(name, bounds.NAME_LENGTH)
    except ValueError as error:
        raise InvalidOption(f"A signal's name {error}.") from None
    text, job = payload.dumps(value, "value"), lookup.get_job(job_id)
    payload.check_size(text, clusters.get(job.cluster).max_message_bytes, "the signal's contents")
    db = str(job._state.db)
    if not enqueue.transaction_elsewhere(db):
        return _store(job, name, text)
    if counts := _would_count(db, job, name, clock.now(db)):
        enqueue.after_commit(db, partial(_store, job, name, text))
    return counts


def _would_count(db: str, job: Job, name: str, now: datetime) -> bool:
    sent = table(Signal, db).filter(job_id=job.pk).order_by()
    is_past = Q(due_at__lte=now) | Q(timed_out=True)
    late = table(Step, db).filter(is_past, job_id=job.pk, name=name, kind=Step.Kind.RECEIVE)
    if job.is_finished or sent.filter(name=name).exists() or late.exists():
        return False
    if sent.count() >= bounds.STEPS:
        raise InvalidOption(f"Job {job.pk} has been sent {bounds.STEPS:,} signals, which is the limit.")
    return True


def _store(seen: Job, name: str, text: str) -> bool:
    db = str(seen._state.db)
    with atomic(db):
        if job := table(Job, db).filter(pk=seen.pk).select_for_update(no_key=True).only(*_FIELDS).first():
            if counts := _would_count(db, job, name, now := clock.now(db)):
                table(Signal, db).bulk_create([Signal(job_id=job.pk, name=name, value=text, sent_at=now)])
                _let_it_hear(db, job, name, now)
            return counts
    # It has just left for another database.
    moved = lookup.get_job(seen.pk)
    if moved._state.db == db:
        raise UnknownJob(f"Job {seen.pk} has just been moved or purged.")
    return _store(moved, name, text)


def _let_it_hear(db: str, job: Job, name: str, now: datetime) -> None:
    if job.is_copy:
        # Its original has gone. It will look at its signals when it is activated.
        return
    if job.move_id:
        # Its copy may have been made without this signal. So it stays, and goes with a later move.
        destination.resume(Job, db, [job.pk], job.cluster)
    elif job.status in Job.WAITING and (job.suspended_for, job.suspended_step) == (Job.SuspendedFor.SIGNAL, name):
        suspension.wake(db, [job], now)
