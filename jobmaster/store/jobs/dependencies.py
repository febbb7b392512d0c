"""`depends_on`: a job stays blocked while any of its links is pending.

Links are reviewed after the commit of whatever may have changed them: the parent's end, or the dependant's birth. Of
two such commits the later review sees both.
"""

from collections.abc import Sequence
from uuid import UUID

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.dialects.by_key import among, flagged
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.jobs import finish, links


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


def sweep(db: str, after: int) -> int:
    """Review one page of pending links. Returns where the next page starts, or 0 at the end."""
    pending = flagged(table(Dependency, db), "pending").filter(pk__gt=after).order_by("pk")
    page = list(pending.values_list("pk", "job_id", "parent_id")[:BATCH])
    finish.review_page(db, page)
    return page[-1][0] if len(page) == BATCH else 0
