"""Finding jobs by id, in whichever database they are now."""

from collections.abc import Iterator
from uuid import UUID

from jobmaster.exceptions import UnknownJob
from jobmaster.models import Dependency, Job
from jobmaster.models.job import JobQuerySet
from jobmaster.store import clusters
from jobmaster.store.database import table


def places() -> Iterator[str]:
    """Each database, and then each again: a job that moves may leave one just after we have looked in the other."""
    aliases = clusters.databases()
    yield from aliases
    yield from aliases[:-1]


def get_job(job_id: UUID | str) -> Job:
    try:
        pk = UUID(str(job_id).strip())
    except ValueError:
        raise UnknownJob(f"{job_id!r:.60} is not a job's id.") from None
    in_transit = None
    for db in places():
        if job := table(Job, db).filter(pk=pk).first():
            if not (job.blocked_on or "").startswith(Job.MOVING):
                return job
            in_transit = job
    if in_transit is None:
        raise UnknownJob(f"There is no job {pk}.")
    return in_transit


def dependencies_of(job_id: UUID) -> JobQuerySet:
    db = str(get_job(job_id)._state.db)
    return Job.objects.using(db).filter(pk__in=table(Dependency, db).filter(job_id=job_id).values("parent_id"))
