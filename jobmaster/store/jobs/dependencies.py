"""`depends_on`: a job stays blocked while any of its links is pending.

Links are reviewed after the commit of whatever may have changed them: the parent's end, or the dependant's birth. Of
two such commits the later review sees both. A review is idempotent, and a coordinator's sweep makes up for a lost one.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, skipping_locked, table
from jobmaster.store.jobs import waiting

T = TypeVar("T")


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, BATCH)), [])


def _parents(db: str, ids: Collection[UUID]) -> dict[UUID, tuple[str, str]]:
    """The status and cluster of each job that still exists. A migration may have taken it to another database."""
    found: dict[UUID, tuple[str, str]] = {}
    for place in (db, *lookup.places()):
        if missing := [pk for pk in ids if pk not in found]:
            rows = table(Job, place).filter(pk__in=missing).values_list("pk", "status", "cluster")
            found |= {pk: (status, cluster) for pk, status, cluster in rows}
    return found


def require_parents(cluster: ClusterConfig, parents: Sequence[UUID]) -> None:
    sources = [name for name, other in clusters.every().items() if other.migrate_to == cluster.name]
    same = {cluster.name, cluster.migrate_to, cluster.archive_to, *sources}
    for batch in _batches(parents):
        found = _parents(cluster.database, batch)
        for pk in batch:
            if pk not in found:
                raise InvalidOption(f"depends_on: there is no job {pk}")
            if found[pk][1] not in same:
                raise InvalidOption(f"depends_on: job {pk} is in the cluster {found[pk][1]!r}, not {cluster.name!r}")


def link(cluster: ClusterConfig, jobs: Sequence[UUID], parents: Sequence[UUID]) -> None:
    db = cluster.database
    for batch in _batches(Dependency(job_id=job, parent_id=parent) for job in jobs for parent in parents):
        table(Dependency, db).bulk_create(batch)
    review_after_commit(db, jobs)


def review_after_commit(db: str, jobs: Sequence[UUID]) -> None:
    """Robust, because the jobs are committed by then, and the caller must not think otherwise."""

    def review_dependants() -> None:
        parents_finished(db, _review_pages(db, table(Dependency, db).filter(job_id__in=jobs)))

    transaction.on_commit(review_dependants, using=db, robust=True)


def parents_finished(db: str, parents: Sequence[UUID]) -> None:
    """Call in or after the transaction that finished them."""

    def review_parents() -> None:
        unreviewed = list(parents)
        # A loop, not recursion: a cancellation may run down a chain of any length.
        while unreviewed:
            batch, unreviewed = unreviewed[:BATCH], unreviewed[BATCH:]
            unreviewed += _review_pages(db, table(Dependency, db).filter(parent_id__in=batch))

    if parents:
        transaction.on_commit(review_parents, using=db, robust=True)


def reopen(db: str, revived: Sequence[UUID]) -> set[UUID]:
    """Make the links of revived jobs pending again, both ways. Returns those of them that have parents."""
    links = table(Dependency, db)
    links.filter(parent_id__in=revived, pending=False).update(pending=True)
    own = links.filter(job_id__in=revived)
    dependants = set(own.values_list("job_id", flat=True).distinct())
    if dependants:
        own.filter(pending=False).update(pending=True)
        review_after_commit(db, sorted(dependants))
    return dependants


def sweep(db: str, after: int) -> int:
    """Review one page of pending links. Returns where the next page starts, or 0 at the end."""
    last, cancelled = _review_page(db, table(Dependency, db), after)
    parents_finished(db, cancelled)
    return last


def _review_pages(db: str, links: QuerySet[Dependency]) -> list[UUID]:
    """Returns the dependants that it cancelled."""
    after, cancelled = _review_page(db, links, 0)
    while after:
        after, more = _review_page(db, links, after)
        cancelled += more
    return cancelled


def _review_page(db: str, links: QuerySet[Dependency], after: int) -> tuple[int, list[UUID]]:
    pending = links.filter(pending=True, pk__gt=after).order_by("pk")
    page = list(pending.values_list("pk", "job_id", "parent_id")[:BATCH])
    seen = _parents(db, {parent for _, _, parent in page})
    ended = [row for row in page if row[2] not in seen or seen[row[2]][0] in Job.FINISHED]
    cancelled = _close(db, ended) if ended else []
    return page[-1][0] if len(page) == BATCH else 0, cancelled


def _close(db: str, ended: list[tuple[int, UUID, UUID]]) -> list[UUID]:
    """Close links whose parents have ended, and move their dependants on in the same transaction.

    Reviewers take turns, so whoever closes the last link sees the others closed. If somebody else has locked a
    dependant's row, its links stay pending for the sweep.
    """
    with atomic(db):
        lock_names(db, ["dependencies"])
        jobs = table(Job, db).filter(pk__in={job for _, job, _ in ended})
        dependants = {job.pk: job for job in skipping_locked(jobs).only(*waiting.FIELDS)}
        locked_by_others = set(jobs.values_list("pk", flat=True)) - dependants.keys()
        # Read again under the lock: a parent may have been revived meanwhile.
        parents = _parents(db, {parent for _, _, parent in ended})
        closed, doomed = [], {}
        for link_id, job_id, parent_id in ended:
            job = dependants.get(job_id)
            status = parents[parent_id][0] if parent_id in parents else "deleted"
            if status in (*Job.WAITING, *Job.ACTIVE) or job_id in locked_by_others:
                continue
            closed.append(link_id)
            if (
                job
                and job.blocked_on == Job.DEPENDENCIES
                and status != "succeeded"
                and not job.allow_failed_dependencies
            ):
                doomed[job] = f"It depends on job {parent_id}, which ended as {status}."
        table(Dependency, db).filter(pk__in=closed).update(pending=False)
        now = clock.now(db)
        waiting.finish(db, doomed, Job.Status.CANCELLED, now)
        unblocked = (
            table(Job, db)
            .filter(pk__in=dependants, blocked_on=Job.DEPENDENCIES)
            .exclude(Exists(table(Dependency, db).filter(job_id=OuterRef("pk"), pending=True)))
        )
        waiting.let_wait(db, [dependants[pk] for pk in unblocked.values_list("pk", flat=True)], now)
    return [job.pk for job in doomed]
