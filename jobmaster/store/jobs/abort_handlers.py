"""`on_abort`: word, to an integration, of a job whose own code could not say how it ended.

That is one that was cancelled, skipped, timed out or lost with its process, or that ran out of retries. The handler is
enqueued in the transaction that ends the job, and in its lane, whose workers have the job's code. It has the job's
metadata, which middleware may need.
"""

from collections.abc import Collection
from datetime import timedelta
from uuid import UUID

from django.db.models import TextField
from django.db.models.functions import Cast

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


def enqueue_for(db: str, aborted: Collection[UUID]) -> None:
    by_place: dict[tuple[str, str, str], list[tuple[UUID, str]]] = {}
    for page in batches(aborted):
        # Nobody waits for an occurrence that never ran.
        jobs = among(table(Job, db), page).filter(on_abort__isnull=False).exclude(schedule__isnull=False, attempts=0)
        found = jobs.values_list("on_abort", "cluster", "lane", "pk", Cast("metadata", TextField()))
        for handler, cluster_name, lane, pk, metadata in found:
            by_place.setdefault((str(handler), cluster_name, lane), []).append((pk, metadata))
    for (handler, cluster_name, lane), calls in by_place.items():
        cluster = clusters.get(cluster_name)
        # Somebody may be waiting, and the lane may be long.
        priority = Priority.MEDIUM if Priority.HIGH in cluster.disabled_priorities else Priority.HIGH
        options = _TERMS | {"lane": lane, "priority": priority.value}
        recipe, first_id = Recipe(JobSpec(handler, {}, ANY_ARGUMENTS), options, cluster), new_id_block()
        rows = [recipe.row(first_id + n, [pk], {}) | {"metadata": metadata} for n, (pk, metadata) in enumerate(calls)]
        job_rows.insert(db, recipe.shared, rows)
        notifications.send(db, cluster_name, recipe.hint)
