"""`on_failure`: a handler is enqueued in the transaction that fails its job for good."""

import json
from dataclasses import replace

from django.db.models import TextField
from django.db.models.functions import Cast

from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.store.cluster import catalog
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs.recipes import Recipe
from jobmaster.values.ids import new_id_block
from jobmaster.values.options import for_every_occasion
from jobmaster.values.priority import Priority
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec


def enqueue_for(cluster: ClusterConfig, failed: list[Job]) -> None:
    """One that cannot be enqueued as defined is enqueued plainly: it must not keep the failure from being stored.

    The failed job's metadata counts as that of the call, so it wins over the handler's own.
    """
    rows = table(Job, cluster.database).filter(pk__in=[job.pk for job in failed])
    metadata = dict(rows.values_list("pk", Cast("metadata", TextField())))
    # A handler goes on with its job's trace. An occurrence has none, and its check-in is not the handler's.
    traces = dict(rows.filter(scheduled_for__isnull=True, telemetry__isnull=False).values_list("pk", "telemetry"))
    # That metadata has been let in once.
    unbounded = replace(cluster, max_message_bytes=-1)
    for job in failed:
        spec, given = catalog.find_or_assume(str(job.on_failure)), json.loads(metadata[job.pk])
        inherited = {"metadata": spec.options.get("metadata", {}) | (given if isinstance(given, dict) else {})}
        options = for_every_occasion(spec.options)
        if options.get("priority") in cluster.disabled_priorities:
            options["priority"] = Priority.MEDIUM.value
        try:
            recipe = Recipe(spec, options | inherited, unbounded)
            row = recipe.row(new_id_block(), [job.pk], {})
        except JobMasterError:
            recipe = Recipe(JobSpec(spec.name, {}, ANY_ARGUMENTS), inherited, unbounded)
            row = recipe.row(new_id_block(), [job.pk], {})
        job_rows.insert(cluster.database, recipe.shared | {"telemetry": traces.get(job.pk)}, [row])
        notifications.send(cluster.database, cluster.name, recipe.hint)
