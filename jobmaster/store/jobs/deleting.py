"""A project's own `delete()` of jobs. Django removes the rows; what waited for them is seen to here."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import models

from jobmaster.exceptions import InvalidTransition, UnknownJob
from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock, notifications
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs import abort_handlers, edits, finish
from jobmaster.store.limits import keys, waitlist

Deleted = tuple[int, dict[str, int]]


def delete_one(job: Job, db: str) -> Deleted:
    """From wherever the job is now."""
    with suppress(UnknownJob):
        db = str(lookup.get_job(job.pk)._state.db)
    with atomic(db), _leaving(db, list(edits.locked(db, [job.pk]))):
        return models.Model.delete(job, using=db)


def delete_all(selected: models.QuerySet[Job]) -> Deleted:
    """All or nothing, as Django's own is."""
    db = clusters.write_database(selected)
    counts: Counter[str] = Counter()
    with atomic(db):
        for page in edits.locked_pages(selected.using(db), {}):
            with _leaving(db, [job for job, _ in page]):
                counts.update(table(Job, db).filter(pk__in=[job.pk for job, _ in page]).only("pk").delete()[1])
    return counts.total(), dict(counts)


@contextmanager
def _leaving(db: str, jobs: list[Job]) -> Iterator[None]:
    configs = clusters.every()
    for job in jobs:
        clusters.refuse_archived(job.cluster)
        edits.require_still(job)
        if job.cluster in configs and _may_be_using_a_slot(configs[job.cluster], job):
            raise InvalidTransition(
                f"Job {job.pk} is running under a limit, and its row holds its slot. "
                "Use cancel(), or release() if its worker is dead, and delete it when it has ended."
            )
    # Once its row has gone, nothing would tell its dependants that it had succeeded.
    succeeded = [job.pk for job in jobs if job.status == Job.Status.SUCCEEDED]
    links = table(Dependency, db).filter(parent_id__in=succeeded)
    finish.review(db, links)
    links.filter(pending=False).delete()
    aborted = [job.pk for job in jobs if job.on_abort and not job.is_finished and job.cluster in configs]
    abort_handlers.enqueue_for(db, aborted)
    yield
    awaited = table(Dependency, db).filter(parent_id__in=[job.pk for job in jobs], pending=True)
    if awaited.exists():
        finish.review_after_commit(db, awaited)
    for name in configs.keys() & {job.cluster for job in jobs}:
        unfinished = [job for job in jobs if job.cluster == name and not job.is_finished]
        waitlist.advance_after_commit(configs[name], {gate for job in unfinished for gate in keys.gates_of(job)})
        if any(job.status in Job.ACTIVE for job in unfinished):
            notifications.send(db, name, Hint(Topic.CLAIMS))


def _may_be_using_a_slot(cluster: ClusterConfig, job: Job) -> bool:
    if job.status not in Job.ACTIVE or not (job.singleton_key or job.concurrency_key):
        return False
    now = clock.now(cluster.database)
    return (job.slot_held_until or now) > now or job.worker_id in live_workers(cluster, now).values_list(
        "pk", flat=True
    )
