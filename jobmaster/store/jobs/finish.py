"""The one place where jobs finish and attempts end, so that nothing which must follow can be forgotten.

In the same transaction they are counted and their failure handlers are enqueued. After the commit
their dependants are reviewed. A review is idempotent, and a coordinator's sweep makes up for a lost one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet

from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import tallies
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.dialects import postgresql_attempts
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.paging import batches, values_by_id
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.jobs import abort_handlers, failure_handlers, links, suspension, waiting
from jobmaster.store.jobs.progress import Timeline, store_lines
from jobmaster.values.attempts import Claim

# What the caller must have loaded of a job whose attempt has ended.
FIELDS = ("name", "on_failure", "on_abort")
_OF_NO_MORE_USE = waiting.UNBLOCKED | {"claim": None, "absorbs_duplicates": False, "cancel_requested": False}


class Ended(NamedTuple):
    """An attempt, or a claim that led to none."""

    job: Job
    # Its job's next state.
    columns: Columns
    times: tallies.Times
    spends_a_retry: bool
    # Its own code has said how it ends.
    is_deliberate: bool


def end_attempts(cluster: ClusterConfig, ended: Sequence[Ended], now: datetime) -> None:
    """The caller holds the rows' locks."""
    db = cluster.database
    job_rows.update(db, {one.job.pk: one.columns for one in ended})
    counts: _Counts = {}
    for job, columns, times, spends_a_retry, _ in ended:
        if (is_finished := columns["status"] in Job.FINISHED) or spends_a_retry:
            outcome = columns["status"] if is_finished else tallies.RETRIED
            counts.setdefault((cluster.name, job.name, str(outcome)), []).append(times)
    _follow_up(db, now, counts, [one.job.pk for one in ended if one.columns["status"] in Job.FINISHED])
    failed = [one.job for one in ended if one.columns["status"] == Job.Status.FAILED and one.job.on_failure]
    failure_handlers.enqueue_for(cluster, failed)
    aborted = [one.job for one in ended if one.columns["status"] in Job.FINISHED and not one.is_deliberate]
    abort_handlers.enqueue_for(db, [job.pk for job in aborted if job.on_abort])


def succeed_plainly(cluster: ClusterConfig, claims: Sequence[Claim], timeline: Timeline) -> list[Claim]:
    """The same in one fenced statement, and one for their lines, for successes. Returns those that it stored."""
    db = cluster.database
    # In this order each row goes at the end of the indexes of finished jobs, where PostgreSQL need not search.
    stored = postgresql_attempts.succeed(db, sorted(claims, key=attrgetter("finished_at")), *timeline)
    store_lines(cluster, stored, timeline)
    times: dict[str, list[tallies.Times]] = defaultdict(list)
    for claim in stored:
        times[claim.job.name].append((claim.finished_at - claim.started_at, claim.waited))
    counts = {(cluster.name, name, Job.Status.SUCCEEDED.value): pairs for name, pairs in times.items()}
    tallies.record(db, timeline.now, counts)
    review_if_awaited(db, stored)
    return list(stored)


def review_if_awaited(db: str, claims: Collection[Claim]) -> None:
    """Asked only after the commit: a dependant that is born before then takes its parent for unfinished."""

    def review_dependants() -> None:
        _review_dependants(db, postgresql_attempts.awaited(db, claims))

    transaction.on_commit(review_dependants, using=db, robust=True)


def without_running(db: str, reasons: Mapping[Job, str], status: Job.Status, now: datetime) -> None:
    """Cancel or skip jobs that hold no slot. The caller has locked them, and loaded `cluster`, `name`, `on_abort`."""
    ending = _OF_NO_MORE_USE | {"status": status.value, "finished_at": now}
    job_rows.update(db, {job.pk: ending | {"error": reason} for job, reason in reasons.items()})
    counts: _Counts = {}
    for job in reasons:
        counts.setdefault((job.cluster, job.name, status.value), []).append(None)
    _follow_up(db, now, counts, [job.pk for job in reasons])
    abort_handlers.enqueue_for(db, [job.pk for job in reasons if job.on_abort])


_Counts = dict[tuple[str, str, str], list[tallies.Times]]


def _follow_up(db: str, now: datetime, counts: _Counts, finished: Collection[UUID]) -> None:
    tallies.record(db, now, counts)
    _review_dependants(db, finished)


def _review_dependants(db: str, finished: Collection[UUID]) -> None:
    for parents in batches(finished):
        review_after_commit(db, among(table(Dependency, db), parents, "parent_id"))


_unreviewed: ContextVar[list[tuple[str, QuerySet[Dependency]]] | None] = ContextVar("unreviewed", default=None)


def review_after_commit(db: str, some_links: QuerySet[Dependency]) -> None:
    """Robust, because the jobs are committed by then, and the caller must not think otherwise."""

    def review_links() -> None:
        _review_all(db, some_links)

    transaction.on_commit(review_links, using=db, robust=True)


def _review_all(db: str, some_links: QuerySet[Dependency]) -> None:
    """A review that another has caused waits its turn, because a cancellation may run down a chain of any length."""
    if (queue := _unreviewed.get()) is not None:
        queue.append((db, some_links))
        return
    reset = _unreviewed.set(queue := [(db, some_links)])
    try:
        while queue:
            review(*queue.pop())
    finally:
        _unreviewed.reset(reset)


def review(db: str, some_links: QuerySet[Dependency]) -> None:
    for page in values_by_id(some_links.filter(unindexed(Q(pending=True))), BATCH, "job_id", "parent_id"):
        review_page(db, page)


def review_page(db: str, pending: Iterable[tuple[int, UUID, UUID]]) -> None:
    if ended := links.find_ended(db, [links.Link(*row) for row in pending]):
        with atomic(db):
            doomed, free = links.close(db, ended)
            now = clock.now(db)
            without_running(db, doomed, Job.Status.CANCELLED, now)
            suspension.wake(db, [job for job in free if job.blocked_on == Job.BlockedOn.JOBS], now)
            waiting.let_wait(db, [job for job in free if job.blocked_on != Job.BlockedOn.JOBS], now)
