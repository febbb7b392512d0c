"""Finding jobs and schedules by id, in whichever database they are now."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.db.models import Exists, F, OuterRef

from jobmaster.exceptions import UnknownJob
from jobmaster.models import Dependency, Job, Schedule
from jobmaster.models.job_queryset import JobQuerySet
from jobmaster.store.cluster import clusters
from jobmaster.store.db.dialects.portable_sql import position_among
from jobmaster.store.db.guests import with_guests
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table

_GIVEN = "position_given"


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


class _InOrderGiven(JobQuerySet):
    """Like a model's default ordering, this one gives way where it would split groups or keep duplicates."""

    def annotate(self, *args: Any, **kwargs: Any) -> Any:
        annotated = super().annotate(*args, **kwargs)
        return annotated._unordered() if isinstance(annotated.query.group_by, tuple) else annotated

    def distinct(self, *field_names: str) -> Any:
        return super(_InOrderGiven, self._unordered()).distinct(*field_names)

    def _unordered(self) -> "_InOrderGiven":
        return self.order_by() if self.query.order_by == (_GIVEN,) else self


def dependencies_of(job_id: UUID) -> JobQuerySet:
    """All of a job's parents, in the order given, which is that of its links' ids.

    A migration may have left some or all of them in another database than the job's.
    """
    home = str(get_job(job_id)._state.db)
    links = table(Dependency, home).filter(job_id=job_id, is_join=False)
    linked = _InOrderGiven(Job, using=home).filter(dependant_links__job_id=job_id, dependant_links__is_join=False)
    local: JobQuerySet = linked.alias(**{_GIVEN: F("dependant_links__pk")}).order_by(_GIVEN)
    if len(clusters.databases()) == 1:
        return local
    absent = links.exclude(Exists(table(Job, home).filter(pk=OuterRef("parent_id"))))
    found = _find(set(absent.values_list("parent_id", flat=True)), home)
    if len(found) == 1 and not local.exists():
        ((db, ids),) = found.items()
        position = position_among(db, list(links.order_by("pk").values_list("parent_id", flat=True)))
        there: JobQuerySet = _InOrderGiven(Job, using=db).filter(pk__in=ids)
        return there.alias(**{_GIVEN: position}).order_by(_GIVEN)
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
