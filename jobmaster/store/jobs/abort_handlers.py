"""`on_abort`: word, to an integration, of a job whose own code could not say how it ended.

That is one that was cancelled, skipped, deleted, timed out or lost with its process, or that ran out of retries. The
handler is enqueued in the transaction that ends the job, and in its lane, whose workers have the job's code. It has the
job's metadata, which middleware may need, and its name, reference and envelope, since the job may be gone when it runs.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Subquery, TextField
from django.db.models.functions import Cast, Left

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs.recipes import Recipe
from jobmaster.values.ids import new_id_block
from jobmaster.values.priority import Priority
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec

_TERMS = {"timeout": timedelta(minutes=10).total_seconds(), "max_retries": 10}
# A longer envelope is copied by the database, so that a batch fits in memory.
_LONGEST_READ = 16_384


def enqueue_for(db: str, aborted: Collection[UUID]) -> None:
    for page in batches(aborted):
        # Nobody waits for an occurrence that never ran.
        jobs = among(table(Job, db), page).filter(on_abort__isnull=False).exclude(schedule__isnull=False, attempts=0)
        texts = Cast("metadata", TextField()), Left("envelope", _LONGEST_READ, output_field=TextField())
        by_place: dict[tuple[str, str, str], list[list[Any]]] = {}
        rows = jobs.values_list("on_abort", "cluster", "lane", "pk", "name", "reference", *texts)
        for handler, cluster_name, lane, *job in rows:
            by_place.setdefault((str(handler), cluster_name, lane), []).append(job)
        for place, found in by_place.items():
            _enqueue(db, *place, found)


def _enqueue(db: str, handler: str, cluster_name: str, lane: str, jobs: list[list[Any]]) -> None:
    cluster = clusters.get(cluster_name)
    # Somebody may be waiting, and the lane may be long.
    priority = Priority.MEDIUM if Priority.HIGH in cluster.disabled_priorities else Priority.HIGH
    options = _TERMS | {"lane": lane, "priority": priority.value}
    recipe, first_id = Recipe(JobSpec(handler, {}, ANY_ARGUMENTS), options, cluster), new_id_block()
    rows = {
        pk: recipe.row(first_id + n, [pk, name, reference], {}) | {"metadata": metadata, "envelope": envelope}
        for n, (pk, name, reference, metadata, envelope) in enumerate(jobs)
    }
    job_rows.insert(db, recipe.shared, list(rows.values()))
    for pk, row in rows.items():
        if len(row["envelope"] or "") == _LONGEST_READ:
            whole = Subquery(table(Job, db).filter(pk=pk).values("envelope"))
            table(Job, db).filter(pk=row["id"]).update(envelope=whole)
    notifications.send(db, cluster_name, recipe.hint)
