"""The steps that wait. Each looks whether its wait is over, and either finishes or records what it awaits."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

from jobmaster.exceptions import UnknownJob
from jobmaster.models import Dependency, Job, Signal, Step
from jobmaster.store.cluster import lookup
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import links
from jobmaster.store.steps.records import Records, Stored

Kind = Step.Kind
When = timedelta | datetime


def _moment(when: When, now: datetime) -> datetime:
    return now + when if isinstance(when, timedelta) else when


def sleep(records: Records, name: str, until: When) -> bool:
    """Returns whether it is over. Its end is fixed by the first run that comes to it."""
    with records.locked(name) as (step, now):
        step = step or records.begin(name, Kind.SLEEP, now, _moment(until, now))
        if is_over := bool(step.due_at and step.due_at <= now):
            records.finish(step, now)
    return is_over


def receive(records: Records, name: str, timeout: When | None) -> Stored | None:
    """None while it must go on waiting."""
    with records.locked(name) as (step, now):
        step = step or records.begin(name, Kind.RECEIVE, now, None if timeout is None else _moment(timeout, now))
        sent = table(Signal, records.db).filter(job_id=records.job_id, name=name)
        if (value := sent.values_list("value", flat=True).first()) is not None:
            records.finish(step, now, value=value)
        elif step.due_at and step.due_at <= now:
            records.finish(step, now, timed_out=True)
        else:
            return None
    return Stored(Kind.RECEIVE, value or "null", timed_out=value is None)


def join(records: Records, name: str, ids: Sequence[UUID]) -> list[Job] | None:
    """The jobs, once all have finished. Links to them wake this job, and keep them from retention while it lasts."""
    db, distinct = records.db, list(dict.fromkeys(ids))
    unfinished = _unfinished(db, distinct)
    jobs = None if unfinished else _load(db, distinct)
    if jobs:
        # One may have been retried meanwhile.
        unfinished = {pk for pk, job in jobs.items() if not job.is_finished}
    with records.locked(name) as (step, now):
        _link(records, distinct, unfinished)
        step = step or records.begin(name, Kind.JOIN, now)
        if unfinished:
            table(Step, db).filter(pk=step.pk).update(finished_at=None)
        elif not step.finished_at:
            records.finish(step, now)
    return None if jobs is None or unfinished else [jobs[pk] for pk in ids]


def _require_all(ids: Sequence[UUID], found: Sequence[UUID]) -> None:
    if missing := set(ids).difference(found):
        raise UnknownJob(f"There is no job {min(missing)} to join. It may have been deleted or purged.")


def _unfinished(db: str, ids: Sequence[UUID]) -> set[UUID]:
    found = {pk: parent for batch in batches(ids) for pk, parent in links.find_parents(db, batch).items()}
    _require_all(ids, list(found))
    return {pk for pk, parent in found.items() if parent.status not in Job.FINISHED}


def _load(db: str, ids: Sequence[UUID]) -> dict[UUID, Job]:
    found: dict[UUID, Job] = {}
    for place in (db, *lookup.places()):
        for batch in batches([pk for pk in ids if pk not in found]):
            found |= {job.pk: job for job in among(table(Job, place), batch)}
    _require_all(ids, list(found))
    return found


def _link(records: Records, ids: Sequence[UUID], unfinished: set[UUID]) -> None:
    own = table(Dependency, records.db).filter(job_id=records.job_id, is_join=True)
    linked = {parent: (pk, pending) for pk, parent, pending in own.values_list("pk", "parent_id", "pending")}
    new = [pk for pk in ids if pk not in linked]
    for batch in batches(new):
        own.bulk_create(
            Dependency(job_id=records.job_id, parent_id=pk, is_join=True, pending=pk in unfinished) for pk in batch
        )
    for closed in batches([link for pk, (link, pending) in linked.items() if pk in unfinished and not pending]):
        among(table(Dependency, records.db), closed).update(pending=True)
