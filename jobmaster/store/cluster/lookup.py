"""Finding jobs and schedules by id, in whichever database they are now."""

from collections.abc import Iterator
from uuid import UUID

from django.db.models import Exists, OuterRef

from jobmaster.exceptions import UnknownJob
from jobmaster.models import Dependency, Job, Schedule
from jobmaster.models.jobs import JobQuerySet
from jobmaster.store.cluster import clusters
from jobmaster.store.db.guests import with_guests
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table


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
            if not job.move_id:
                return job
            # Until the original has gone, it is the job.
            if in_transit is None or not job.is_copy:
                in_transit = job
    if in_transit is None:
        raise UnknownJob(f"There is no job {pk}.")
    return in_transit


def find_schedule(pk: UUID) -> Schedule | None:
    """One that is between two databases has its `move_id` set."""
    found = None
    for db in places():
        found = table(Schedule, db).filter(pk=pk).first() or found
        if found and not found.move_id:
            break
    return found


def dependencies_of(job_id: UUID) -> JobQuerySet:
    """All of a job's parents. A migration may have left some or all of them in another database than the job's."""
    home = str(get_job(job_id)._state.db)
    links = table(Dependency, home).filter(job_id=job_id)
    local = Job.objects.using(home).filter(pk__in=links.values("parent_id"))
    if len(clusters.databases()) == 1:
        return local
    absent = links.exclude(Exists(table(Job, home).filter(pk=OuterRef("parent_id"))))
    found = _find(set(absent.values_list("parent_id", flat=True)), home)
    if len(found) == 1 and not local.exists():
        ((db, ids),) = found.items()
        return Job.objects.using(db).filter(pk__in=ids)
    guests = (job for db, ids in found.items() for page in batches(ids) for job in table(Job, db).filter(pk__in=page))
    return with_guests(local, guests) if found else local


def _find(missing: set[UUID], home: str) -> dict[str, list[UUID]]:
    found: dict[str, list[UUID]] = {}
    for db in places():
        for page in batches(sorted(missing)) if db != home else ():
            if there := list(table(Job, db).filter(pk__in=page).values_list("pk", flat=True)):
                found.setdefault(db, []).extend(there)
                missing.difference_update(there)
    return found
