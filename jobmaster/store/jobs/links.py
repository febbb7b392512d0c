"""The links from dependants to their parents. One is pending until its parent's end has been dealt with."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from django.db.models import OuterRef, Subquery

from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import lookup
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import lock_names, skipping_locked, table
from jobmaster.store.jobs import waiting

_AFTER_OTHERS = (Job.BlockedOn.DEPENDENCIES, Job.BlockedOn.JOBS)


class Link(NamedTuple):
    pk: int
    job_id: UUID
    parent_id: UUID


class Parent(NamedTuple):
    status: str
    cluster: str


def find_parents(db: str, ids: Collection[UUID]) -> dict[UUID, Parent]:
    """Those that still exist. A migration may have taken them to another database."""
    found: dict[UUID, Parent] = {}
    for place in (db, *lookup.places()):
        if missing := [pk for pk in ids if pk not in found]:
            rows = among(table(Job, place), missing).values_list("pk", "status", "cluster")
            found |= {pk: Parent(status, cluster) for pk, status, cluster in rows}
    return found


def find_ended(db: str, links: list[Link]) -> list[Link]:
    """Those whose parents have ended."""
    seen = find_parents(db, {link.parent_id for link in links})
    return [link for link in links if link.parent_id not in seen or seen[link.parent_id].status in Job.FINISHED]


def close(db: str, ended: list[Link]) -> tuple[dict[Job, str], list[Job]]:
    """Returns the dependants to cancel, each with the reason, and those to set free, in the same transaction.

    Reviewers take turns, so whoever closes the last link sees the others closed. If somebody else has locked a
    dependant's row, its links stay pending for the sweep.
    """
    lock_names(db, ["dependencies"])
    jobs = among(table(Job, db), {link.job_id for link in ended})
    dependants = {job.pk: job for job in skipping_locked(jobs).only(*waiting.FIELDS)}
    locked_by_others = set(jobs.values_list("pk", flat=True)) - dependants.keys()
    blocked = {pk: job for pk, job in dependants.items() if job.blocked_on in _AFTER_OTHERS}
    # Read again under the lock: a parent may have been revived meanwhile.
    parents = find_parents(db, {link.parent_id for link in ended})
    joins = set(
        among(table(Dependency, db), [link.pk for link in ended]).filter(is_join=True).values_list("pk", flat=True)
    )
    closed, doomed = [], {}
    for link in ended:
        status = parents[link.parent_id].status if link.parent_id in parents else "deleted"
        if status in (*Job.WAITING, *Job.ACTIVE) or link.job_id in locked_by_others:
            continue
        closed.append(link.pk)
        if status == Job.Status.SUCCEEDED or link.pk in joins:
            continue
        if (job := blocked.get(link.job_id)) and not job.allow_failed_dependencies:
            doomed[job] = f"It depends on job {link.parent_id}, which ended as {status}."
    among(table(Dependency, db), closed).update(pending=False)
    # One step into the index, however many parents a job has. Asked with EXISTS, it might read them all.
    own = table(Dependency, db).filter(job_id=OuterRef("pk"))
    still_waits = Subquery(own.order_by("-pending").values("pending")[:1])
    spared = among(table(Job, db), blocked.keys() - {job.pk for job in doomed})
    return doomed, [blocked[pk] for pk, waits in spared.values_list("pk", still_waits) if not waits]
