"""New jobs. A job exists exactly when the transaction that enqueued it commits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections, transaction
from django.utils import timezone

from jobmaster.exceptions import InvalidPayload, UnknownJob
from jobmaster.models import Job
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import outside_transactions, table
from jobmaster.store.jobs import dependencies, idempotency, uniqueness
from jobmaster.store.jobs.promises import Promises
from jobmaster.store.jobs.recipes import Recipe, announced
from jobmaster.telemetry import observers
from jobmaster.values import payload
from jobmaster.values.ids import new_id_block
from jobmaster.values.options import Options, merge
from jobmaster.values.spec import JobSpec

_ROWS_PER_STATEMENT = 2000


def enqueue_one(spec: JobSpec, call_options: Options, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Job:
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
        raise InvalidPayload("args must be a list or a tuple, and kwargs a dict")
    recipe, parents = _recipe(spec, call_options)
    if not (watching := observers.active()):
        return _enqueue_one(recipe, parents, args, kwargs)
    with observers.enqueueing(watching, recipe.shared) as ids:
        job = _enqueue_one(recipe, parents, args, kwargs)
        ids.append(job.pk)
    return job


def _enqueue_one(recipe: Recipe, parents: list[UUID], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Job:
    db = recipe.cluster.database
    row = recipe.row(new_id_block(), args, payload.as_dict(kwargs, "kwargs"))
    if recipe.is_idempotent:
        return _enqueue_once(recipe, parents, row)
    if transaction_elsewhere(db):
        (job_id,) = _insert_later(recipe, parents, [[row]])
        waiting = table(Job, db).filter(pk=job_id).first() if job_id.hex != row["id"] else None
        return waiting or job_rows.instance(db, recipe.shared | row | {"id": job_id.hex}, timezone.now())
    if parents or "unique_key" in row or "tag_list" in row:
        (job_id,) = _insert_all(recipe, parents, [[row]])
        # By now a migration may have taken it away.
        return table(Job, db).filter(pk=job_id).first() or lookup.get_job(job_id)
    if "telemetry" in recipe.shared:
        # What is shared is quoted into a statement that is kept, and this differs for each call.
        row["telemetry"] = recipe.shared.pop("telemetry")
    created_at = job_rows.insert_one(db, recipe.shared, row)
    notifications.send(db, recipe.cluster.name, recipe.hint)
    return job_rows.instance(db, recipe.shared | row, created_at)


def _enqueue_once(recipe: Recipe, parents: list[UUID], row: Columns) -> Job:
    db = recipe.cluster.database
    for _ in range(3):
        (job_id,) = _insert_once_each(recipe, parents, [row])
        with suppress(UnknownJob):
            return lookup.get_job(job_id)
        if transaction_elsewhere(db):
            return job_rows.instance(db, recipe.shared | row | {"id": job_id.hex}, timezone.now())
        # It is newer than the caller's snapshot. Or else it has just been purged, and the key is free.
        with outside_transactions(), suppress(UnknownJob):
            return lookup.get_job(job_id)
        idempotency.forget(db, job_id)
    raise UnknownJob(f"The idempotency key stands for job {job_id}, which has been deleted without it.")


def enqueue_many(spec: JobSpec, call_options: Options, items: Iterable[Any]) -> list[UUID]:
    recipe, parents = _recipe(spec, call_options)
    pages = batches(_rows(recipe, items), _ROWS_PER_STATEMENT)
    with observers.enqueueing(observers.active(), recipe.shared) as ids:
        if recipe.is_idempotent:
            ids += _insert_once_each(recipe, parents, [row for rows in pages for row in rows])
        elif transaction_elsewhere(recipe.cluster.database):
            ids += _insert_later(recipe, parents, list(pages))
        else:
            ids += _insert_all(recipe, parents, pages)
    return ids


def _recipe(spec: JobSpec, call_options: Options) -> tuple[Recipe, list[UUID]]:
    options = announced(spec.name, merge(spec.options, call_options))
    cluster = clusters.get(options.get("cluster"))
    cluster.require_writable()
    recipe = Recipe(spec, options, cluster)
    cluster.require_priority(recipe.shared["priority"], f"The job {spec.name}")
    parents = options.get("depends_on", [])
    if parents:
        recipe.shared |= {"status": Job.Status.BLOCKED.value, "blocked_on": Job.BlockedOn.DEPENDENCIES.value}
    return recipe, parents


def _rows(recipe: Recipe, items: Iterable[Any]) -> Iterator[Columns]:
    first_id = new_id_block()
    for index, item in enumerate(items):
        try:
            if isinstance(item, tuple):
                yield recipe.row(first_id + index, item, {})
            elif isinstance(item, dict | Mapping):
                yield recipe.row(first_id + index, (), payload.as_dict(item, "kwargs"))
            else:
                raise InvalidPayload(f"a {type(item).__name__} is neither a dict of kwargs nor a tuple of args")
        except InvalidPayload as error:
            raise type(error)(f"item {index}: {error}") from None


def _insert_all(
    recipe: Recipe, parents: list[UUID], pages: Iterable[list[Columns]], promises: Promises | None = None
) -> list[UUID]:
    cluster = recipe.cluster
    ids: list[UUID] = []
    # Not database.atomic(), whose time limits are not for a transaction that runs the caller's generator.
    with transaction.atomic(using=cluster.database):
        if parents:
            dependencies.require_parents(cluster, parents)
        for rows in pages:
            if "unique_key" not in rows[0]:
                job_rows.insert(cluster.database, recipe.shared, rows)
                batch_ids = new = [UUID(row["id"]) for row in rows]
            elif promises:
                batch_ids = new = promises.keep(rows)
            else:
                batch_ids = uniqueness.insert_or_find(cluster.database, recipe.shared, rows)
                new = sorted({UUID(row["id"]) for row in rows}.intersection(batch_ids))
            if parents:
                # A waiting job that absorbed a duplicate stays as it was.
                dependencies.link(cluster, new, parents)
            ids += batch_ids
        notifications.send(cluster.database, cluster.name, recipe.hint)
    return ids


def _insert_later(recipe: Recipe, parents: list[UUID], pages: list[list[Columns]]) -> list[UUID]:
    promises = Promises(recipe.cluster.database, recipe.shared)
    ids: list[UUID] = []
    for rows in pages:
        ids += promises.foresee(rows) if "unique_key" in rows[0] else [UUID(row["id"]) for row in rows]
    after_commit(recipe.cluster.database, partial(_insert_all, recipe, parents, pages, promises))
    return ids


def _insert_once_each(recipe: Recipe, parents: list[UUID], rows: list[Columns]) -> list[UUID]:
    """In the order of the keys, so that two calls with the same ones cannot deadlock."""
    cluster, ids = recipe.cluster, {}
    first_with_key = {row["idempotency_key"]: row for row in reversed(rows)}
    pages = list(batches(sorted(first_with_key)))

    def insert() -> None:
        with transaction.atomic(using=cluster.database):
            for keys in pages:
                found, new = idempotency.insert_or_find(cluster, recipe.shared, [first_with_key[key] for key in keys])
                ids.update(found)
                if parents and new:
                    dependencies.require_parents(cluster, parents)
                    dependencies.link(cluster, new, parents)
            notifications.send(cluster.database, cluster.name, recipe.hint)

    for keys in pages if transaction_elsewhere(cluster.database) else ():
        ids.update(idempotency.reserve(cluster, recipe.spec.name, keys))
    after_commit(cluster.database, insert)
    return [ids[row["idempotency_key"]] for row in rows]


def transaction_elsewhere(db: str) -> str | None:
    """The database whose commit the job must wait for, when the cluster's own has no transaction to join."""
    if len(connections.settings) == 1 or connections[db].in_atomic_block:
        return None
    return next((other.alias for other in connections.all(initialized_only=True) if other.in_atomic_block), None)


def after_commit(db: str, insert: Callable[[], object]) -> None:
    if other := transaction_elsewhere(db):
        transaction.on_commit(partial(after_commit, db, insert), using=other)
    else:
        insert()
