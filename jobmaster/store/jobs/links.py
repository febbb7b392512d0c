"""The links from dependants to their parents. One is pending until its parent's end has been dealt with."""

from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import lookup
from jobmaster.store.db.transactions import BATCH, lock_names, skipping_locked, table
from jobmaster.store.jobs import waiting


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
            rows = table(Job, place).filter(pk__in=missing).values_list("pk", "status", "cluster")
            found |= {pk: Parent(status, cluster) for pk, status, cluster in rows}
    return found


def find_ended(db: str, links: QuerySet[Dependency], after: int) -> tuple[list[Link], int]:
    """Of a page of pending links, those whose parents have ended; and where the next page starts, or 0."""
    pending = links.filter(pending=True, pk__gt=after).order_by("pk")
    page = [Link(*row) for row in pending.values_list("pk", "job_id", "parent_id")[:BATCH]]
    seen = find_parents(db, {link.parent_id for link in page})
    ended = [link for link in page if link.parent_id not in seen or seen[link.parent_id].status in Job.FINISHED]
    return ended, page[-1].pk if len(page) == BATCH else 0


def close(db: str, ended: list[Link]) -> tuple[dict[Job, str], list[Job]]:
    """Returns the dependants to cancel, each with the reason, and those to set free, in the same transaction.

    Reviewers take turns, so whoever closes the last link sees the others closed. If somebody else has locked a
    dependant's row, its links stay pending for the sweep.
    """
    lock_names(db, ["dependencies"])
    jobs = table(Job, db).filter(pk__in={link.job_id for link in ended})
    dependants = {job.pk: job for job in skipping_locked(jobs).only(*waiting.FIELDS)}
    locked_by_others = set(jobs.values_list("pk", flat=True)) - dependants.keys()
    blocked = {pk: job for pk, job in dependants.items() if job.blocked_on == Job.BlockedOn.DEPENDENCIES}
    # Read again under the lock: a parent may have been revived meanwhile.
    parents = find_parents(db, {link.parent_id for link in ended})
    closed, doomed = [], {}
    for link in ended:
        status = parents[link.parent_id].status if link.parent_id in parents else "deleted"
        if status in (*Job.WAITING, *Job.ACTIVE) or link.job_id in locked_by_others:
            continue
        closed.append(link.pk)
        if (job := blocked.get(link.job_id)) and status != Job.Status.SUCCEEDED and not job.allow_failed_dependencies:
            doomed[job] = f"It depends on job {link.parent_id}, which ended as {status}."
    table(Dependency, db).filter(pk__in=closed).update(pending=False)
    still_waits = Exists(table(Dependency, db).filter(job_id=OuterRef("pk"), pending=True))
    free = table(Job, db).filter(~still_waits, pk__in=blocked.keys() - {job.pk for job in doomed})
    return doomed, [blocked[pk] for pk in free.values_list("pk", flat=True)]
