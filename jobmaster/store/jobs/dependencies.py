"""`depends_on`: a job stays blocked while any of its links is pending.

Links are reviewed after the commit of whatever may have changed them: the parent's end, or the dependant's birth. Of
two such commits the later review sees both.
"""

from collections.abc import Sequence
from uuid import UUID

from django.db.models import BigIntegerField, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, Job
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.dialects.by_key import among, flagged, unindexed
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.jobs import finish, links

_SWEPT_AT_ONCE = 25_000
_BEYOND_EVERY_ID = Value(2**63 - 1)


def require_parents(cluster: ClusterConfig, parents: Sequence[UUID]) -> None:
    sources = [name for name, other in clusters.every().items() if other.migrate_to == cluster.name]
    same = {cluster.name, cluster.migrate_to, cluster.archive_to, *sources}
    for batch in batches(parents):
        found = links.find_parents(cluster.database, batch)
        for pk in batch:
            if pk not in found:
                raise InvalidOption(f"depends_on: there is no job {pk}")
            if found[pk].cluster not in same:
                raise InvalidOption(
                    f"depends_on: job {pk} is in the cluster {found[pk].cluster!r}, not {cluster.name!r}"
                )


def link(cluster: ClusterConfig, jobs: Sequence[UUID], parents: Sequence[UUID]) -> None:
    db = cluster.database
    for batch in batches(Dependency(job_id=job, parent_id=parent) for job in jobs for parent in parents):
        table(Dependency, db).bulk_create(batch)
    finish.review_after_commit(db, among(table(Dependency, db), jobs, "job_id"))


def reopen(db: str, revived: Sequence[UUID]) -> set[UUID]:
    """Make the links of revived jobs pending again, both ways. Returns those of them that have parents."""
    # A job that comes to its join again looks for itself.
    among(table(Dependency, db), revived, "job_id").filter(is_join=True, pending=True).update(pending=False)
    among(table(Dependency, db), revived, "parent_id").filter(pending=False).update(pending=True)
    own = among(table(Dependency, db), revived, "job_id").filter(is_join=False)
    dependants = set(own.values_list("job_id", flat=True).distinct())
    if dependants:
        own.filter(pending=False).update(pending=True)
        finish.review_after_commit(db, own)
    return dependants


def sweep(db: str, after: int) -> tuple[int, bool]:
    """Review the next pending links. Returns where to go on, or 0 at the end, and whether there was much to review.

    The database passes over those whose parents are unfinished beside them, so jobs that only wait cost no queries.
    """
    pending = flagged(table(Dependency, db), "pending").filter(pk__gt=after).order_by("pk")
    last = Subquery(pending.values("pk")[_SWEPT_AT_ONCE - 1 : _SWEPT_AT_ONCE])
    # Not a join, whose plan would hang on the statistics.
    status = Subquery(table(Job, db).filter(pk=OuterRef("parent_id")).values("status"))
    rows = pending.filter(pk__lte=Coalesce(last, _BEYOND_EVERY_ID, output_field=BigIntegerField()))
    rows = rows.alias(status=Coalesce(status, Value("")))
    rows = rows.filter(unindexed(Q(pk=last) | ~Q(status__in=(*Job.WAITING, *Job.ACTIVE))))
    page = list(rows.values_list("pk", "job_id", "parent_id", last)[:BATCH])
    finish.review_page(db, [row[:3] for row in page])
    is_full = len(page) == BATCH
    return page[-1][0] if page and (is_full or page[-1][3]) else 0, is_full
