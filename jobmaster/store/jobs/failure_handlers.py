"""`on_failure`: a handler is enqueued in the transaction that fails its job for good."""

from dataclasses import replace

from jobmaster.exceptions import JobMasterError
from jobmaster.models import Job
from jobmaster.store.cluster import catalog
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import job_rows, notifications
from jobmaster.store.jobs.recipes import Recipe
from jobmaster.values.ids import new_id_block
from jobmaster.values.priority import Priority
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec


def enqueue_for(cluster: ClusterConfig, failed: list[Job]) -> None:
    """One that cannot be enqueued as defined is enqueued plainly: it must not keep the failure from being stored."""
    for job in failed:
        spec = catalog.find_or_assume(str(job.on_failure))
        options = {name: value for name, value in spec.options.items() if name != "unique_key"}
        if options.get("priority") in cluster.disabled_priorities:
            options["priority"] = Priority.MEDIUM.value
        try:
            recipe = Recipe(spec, options, cluster)
            row = recipe.row(new_id_block(), [job.pk], {})
        except JobMasterError:
            recipe = Recipe(JobSpec(spec.name, {}, ANY_ARGUMENTS), {}, replace(cluster, max_message_bytes=-1))
            row = recipe.row(new_id_block(), [job.pk], {})
        job_rows.insert(cluster.database, recipe.shared, [row])
        notifications.send(cluster.database, cluster.name, recipe.hint)
