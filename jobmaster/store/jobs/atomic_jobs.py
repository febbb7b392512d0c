"""The success of an atomic job, which its runner stores in the job's own transaction.

That transaction ends the job and counts it. The supervisor does the rest when it hears of it, for many jobs at once:
it tells dependants and waitlists, as a coordinator would in the end, and stores the lines that came after the commit.
"""

from collections.abc import Collection, Sequence
from uuid import UUID

from django.db.models import Q

from jobmaster.api import registry
from jobmaster.api.context import current_context
from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects, job_rows
from jobmaster.store.db.dialects.by_key import among, unindexed
from jobmaster.store.db.transactions import skipping_locked, table
from jobmaster.store.jobs import finish
from jobmaster.store.jobs.progress import Timeline, store_lines
from jobmaster.values.attempts import Claim, Ending


def among_claims(claims: Collection[Claim]) -> list[Claim]:
    """The claims of atomic jobs."""
    names = {name for name, definition in registry.definitions.items() if definition.spec.atomic}
    return [claim for claim in claims if claim.job.name in names] if names else []


def running_here() -> UUID | None:
    """The atomic job whose code has called."""
    context = current_context()
    return context.job_id if context and registry.definitions[context.name].spec.atomic else None


def follow_up(cluster: ClusterConfig, claims: Sequence[Claim], timeline: Timeline) -> list[Claim]:
    """Call in a transaction. Returns the claims whose runners have said that they committed."""
    db, atomic_claims = cluster.database, among_claims(claims)
    # Of all, since a runner may have died between its commit and its word. On SQLite that commit has seen to it.
    if atomic_claims and dialects.of(db).has_job_statements:
        finish.review_if_awaited(db, atomic_claims)
    committed = [claim for claim in atomic_claims if claim.ending == Ending.SUCCEEDED]
    if wordy := {UUID(claim.job.id): claim for claim in committed if claim.logs}:
        had = dict(skipping_locked(among(table(Job, db), list(wordy))).values_list("pk", "log_lines"))
        totals = {pk: wordy[pk].job.log_lines + len(wordy[pk].logs) for pk in had}
        store_lines(cluster, {wordy[pk]: count for pk, count in had.items()}, timeline)
        job_rows.update(db, {pk: {"log_lines": total} for pk, total in totals.items() if total > had[pk]})
    return committed


def find_taken_away(db: str, worker_id: UUID, claims: Collection[Claim]) -> set[Claim]:
    """Of claims whose tokens are gone, those that have not succeeded."""
    rows = among(table(Job, db), [claim.job.id for claim in claims])
    own = rows.filter(unindexed(Q(status=Job.Status.SUCCEEDED, worker_id=worker_id)))
    attempts = {(str(pk), attempt) for pk, attempt in own.values_list("pk", "attempts")}
    return {claim for claim in claims if (claim.job.id, claim.job.attempt) not in attempts}
