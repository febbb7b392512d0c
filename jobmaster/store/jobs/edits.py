"""A project's own writes to jobs, through the model and its querysets. Each is checked against the locked row."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import DatabaseError
from django.db.models import QuerySet

from jobmaster.exceptions import InvalidOption, InvalidPayload, InvalidTransition, UnknownJob
from jobmaster.models import Job
from jobmaster.models.django_internals import write_row
from jobmaster.models.tracked import Values, evaluated, is_same
from jobmaster.store.cluster import catalog, clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.job_columns import FIELDS, JSON_COLUMNS
from jobmaster.store.db.paging import by_id
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.jobs import waiting
from jobmaster.store.jobs.recipes import waiting_status
from jobmaster.values import payload, secret_args
from jobmaster.values.options import KEY_OPTIONS, clean_call_options, columns_of, refuse_endless_hold
from jobmaster.values.spec import JobSpec

_CALL = ("name", "args", "kwargs")
_PLACE = ("lane", "priority", "run_after")
# A worker has its own copy of these from the moment that it claims the job.
_TERMS = ("timeout", "stop_grace", "max_retries", "retry_delay", "on_failure")
_HISTORY = ("result", "error", "started_at", "finished_at", "schedule_id")
_GIVEN = (*_CALL, *_PLACE, *_TERMS, "metadata", "expires_at")
_EDITABLE = (*_GIVEN, *_HISTORY, "created_at")
_OF_A_NEW_JOB = (*_EDITABLE, "id", "cluster", "status", "attempts", "progress", "scheduled_for", "scheduled_zone")
_INSTEAD = {
    "status": "Use retry(), cancel(), run_now() or release().",
    "cancel_requested": "Use cancel().",
    "cluster": "Set MIGRATE_TO on its cluster, or cancel() it and enqueue() it anew.",
    "progress": "Use context.progress() in the job.",
    "attempts": "Use retry() for a fresh retry budget.",
    "retries_used": "Use retry() for a fresh retry budget.",
    "claim": "Use release().",
    "worker_id": "Use release().",
}
_ENQUEUE_ANEW = "Use cancel(), and enqueue() it anew."


class JobGone(UnknownJob, DatabaseError):
    """A `DatabaseError` too, which is what Django raises for an update that finds no row."""


def _refuse_the_stores_own(changes: Values) -> None:
    for name in changes:
        if name not in _EDITABLE:
            raise InvalidTransition(f"Job.{name} cannot be changed directly. {_INSTEAD.get(name, _ENQUEUE_ANEW)}")


def require_still(job: Job) -> None:
    if job.move_id:
        raise InvalidTransition(f"Job {job.pk} is being moved to another database. Try again shortly.")


def _cleaned(name: str, value: Any, now: datetime) -> Any:
    if value is None:
        if not FIELDS[name].null or name == "finished_at":
            raise InvalidOption(f"{name}: cannot be None" + "; use retry()" * (name == "finished_at"))
        return None
    if name == "expires_at":
        expires = clean_call_options({"expires": value})["expires"]
        return expires if isinstance(expires, datetime) else now + timedelta(seconds=expires)
    if name in (*_PLACE, *_TERMS, "metadata"):
        column = columns_of(clean_call_options({name: value}))[name]
        if name == "run_after" and isinstance(column, timedelta):
            return now + column
        return payload.loads(column) if name in JSON_COLUMNS else column
    if (name == "args" and not isinstance(value, list | tuple)) or (name == "kwargs" and not isinstance(value, dict)):
        raise InvalidPayload("args must be a list or a tuple, and kwargs a dict")
    if name in JSON_COLUMNS:
        return payload.loads(payload.dumps(value, name))
    return FIELDS[name].to_python(getattr(value, "pk", value))


def _encrypted(name: str, args: Any, kwargs: Any) -> Values:
    spec = catalog.find_or_assume(name)
    return dict(zip(_CALL[1:], secret_args.encrypted(spec, args, kwargs), strict=True)) if spec.secret_args else {}


def _check_size(cluster: ClusterConfig, job: Job, columns: Values) -> None:
    text = "".join(payload.dumps(columns.get(name, getattr(job, name))) for name in ("args", "kwargs", "metadata"))
    payload.check_size(text, cluster.max_message_bytes, "the arguments and metadata")


def _check_status(job: Job, columns: Values) -> None:
    for name, value in columns.items():
        if name in (*_CALL, *_TERMS, "expires_at") and job.status in Job.ACTIVE:
            raise InvalidTransition(f"Job {job.pk} is {job.status}, so its {name} cannot change. {_ENQUEUE_ANEW}")
        if name in _HISTORY and not job.is_finished:
            raise InvalidTransition(
                f"Job {job.pk} is {job.status}, and only a finished job's {name} can change. Use cancel() to end it."
            )
        if name == "schedule_id" and value and job.scheduled_for:
            raise InvalidTransition(f"Job {job.pk} ran for an instant of its schedule. Use the other's backfill().")


def checked(job: Job, changes: Values, now: datetime) -> Values:
    """The columns to write to the stored `job`."""
    cluster = clusters.get(job.cluster)
    cluster.require_writable()
    _refuse_the_stores_own(changes)
    changes = {name: value for name, value in changes.items() if not is_same(getattr(job, name), value)}
    columns = {name: _cleaned(name, value, now) for name, value in changes.items()}
    if columns:
        require_still(job)
    _check_status(job, columns)
    if "priority" in columns:
        cluster.require_priority(columns["priority"], f"Job {job.pk}")
    if "timeout" in columns:
        terms = {"timeout": columns["timeout"].total_seconds(), "concurrency_limit": job.concurrency_limit}
        refuse_endless_hold(terms, has_singleton_key=bool(job.singleton_key))
    if columns.keys() & _CALL:
        columns |= _encrypted(*(columns.get(name, getattr(job, name)) for name in _CALL))
    if columns.keys() & {"args", "kwargs", "metadata"}:
        _check_size(cluster, job, columns)
    # One that has succeeded never runs again, so its arguments may be wiped.
    if columns.keys() & _CALL and job.status != Job.Status.SUCCEEDED:
        name, args, kwargs = (columns.get(name, getattr(job, name)) for name in _CALL)
        if job.unique_key or job.idempotency_key or job.fair_key or {job.concurrency_key, job.rate_key} - {None, name}:
            raise InvalidTransition(f"Job {job.pk} has a key that was made for its call. {_ENQUEUE_ANEW}")
        spec = catalog.find_or_assume(name)
        if name != job.name:
            _refuse_keyed(spec)
        columns |= {"call_form": secret_args.call_form(spec, args, kwargs), "unfit": False}
    return columns


def _refuse_keyed(spec: JobSpec) -> None:
    if spec.options.keys() & {*KEY_OPTIONS, "concurrency_limit", "rate_limit"}:
        raise InvalidTransition(f"The job {spec.name} has a key or a limit, which only enqueue() applies.")


def _changes_bucket(job: Job, columns: Values) -> bool:
    return job.status in (Job.Status.HELD, Job.Status.QUEUED) and bool(columns.keys() & _PLACE)


def locked(db: str, ids: list[UUID]) -> QuerySet[Job]:
    return table(Job, db).filter(pk__in=ids).order_by("pk").select_for_update(no_key=True)


def locked_pages(selected: QuerySet[Job], values: Values) -> Iterator[list[tuple[Job, Values]]]:
    """Each job that is still selected once it is locked, with `values` worked out for it."""
    is_call_checked = values.keys() & {*_CALL, "metadata"}
    unused = JSON_COLUMNS - {*values, *((*_CALL, "metadata") if is_call_checked else ())}
    for page in by_id(selected, BATCH):
        jobs = list(locked(selected.db, page).defer(*unused))
        found = evaluated(selected.filter(pk__in=page), values)
        yield [(job, found[job.pk]) for job in jobs if job.pk in found]


def update(selected: QuerySet[Job], values: Values) -> int:
    """All or nothing, as Django's own is."""
    values = dict(zip(Job.attnames(values), values.values(), strict=True))
    _refuse_the_stores_own(values)
    db, count = clusters.write_database(selected), 0
    with atomic(db):
        now = clock.now(db)
        for page in locked_pages(selected.using(db), values):
            count += len(page)
            changes = {job: columns for job, wanted in page if (columns := checked(job, wanted, now))}
            job_rows.update(db, {job.pk: _as_stored(columns) for job, columns in changes.items()})
            for job, columns in changes.items():
                job.assign(columns)
            waiting.let_wait(db, [job for job, columns in changes.items() if _changes_bucket(job, columns)], now)
    return count


def _as_stored(columns: Values) -> Values:
    return {
        n: payload.dumps(value) if n in JSON_COLUMNS and value is not None else value for n, value in columns.items()
    }


def save(job: Job, named: list[str] | None) -> None:
    """To wherever the job is now."""
    gone = JobGone(f"Job {job.pk} has been purged, deleted or just moved. To run it again, use enqueue().")
    try:
        db = str(lookup.get_job(job.pk)._state.db)
    except UnknownJob:
        raise gone from None
    with atomic(db):
        if not (stored := locked(db, [job.pk]).first()):
            raise gone
        now = clock.now(db)
        changes = evaluated(table(Job, db).filter(pk=job.pk), job.changes_to(stored, named))[job.pk]
        if columns := checked(stored, changes, now):
            job.assign(columns)
            write_row(job, db, update_fields=columns)
        if _changes_bucket(stored, columns):
            stored.assign(columns)
            waiting.let_wait(db, [stored], now)
            job.refresh_from_db(db, ["status"])
    job.mark_saved(named and [*named, *columns])


def validate(job: Job) -> None:
    """Raise what `save()` would."""
    if job.is_new:
        check_new(copy(job))
    else:
        stored = lookup.get_job(job.pk)
        checked(stored, job.changes_to(stored), clock.now(str(stored._state.db)))


def check_new(job: Job) -> ClusterConfig:
    """For a job that is made without `enqueue`: a plain one that waits, or a finished one. Completes its fields."""
    if job.was_read:
        raise InvalidTransition("A job cannot be copied. Use enqueue() for a new one, or retry() to run it again.")
    cluster, usual = clusters.get(job.cluster), Job()
    cluster.require_writable()
    for name in FIELDS:
        if name not in _OF_A_NEW_JOB and getattr(job, name) != getattr(usual, name):
            raise InvalidTransition(f"Job.{name} cannot be set directly. Use enqueue().")
    now = clock.now(cluster.database)
    job.assign({name: _cleaned(name, getattr(job, name), now) for name in _GIVEN})
    job.cluster, spec = cluster.name, catalog.find_or_assume(job.name)
    job.assign(_encrypted(job.name, job.args, job.kwargs))
    _check_size(cluster, job, {})
    if job.is_finished:
        job.finished_at = job.finished_at or now
        with suppress(InvalidPayload):
            job.call_form = secret_args.call_form(spec, job.args, job.kwargs)
    elif job.status in (Job.Status.HELD, Job.Status.QUEUED) and not job.finished_at:
        _refuse_keyed(spec)
        cluster.require_priority(job.priority, f"The job {job.name}")
        job.call_form = secret_args.call_form(spec, job.args, job.kwargs)
        job.status = waiting_status(cluster, job.run_after - now)
    else:
        raise InvalidTransition("A new job is either queued with no finished_at, or finished. Use enqueue().")
    return cluster


def create(job: Job) -> None:
    """In its cluster's database, whatever `using` says."""
    db = check_new(job).database
    with atomic(db):
        write_row(job, db, force_insert=True)
    job.mark_saved()
