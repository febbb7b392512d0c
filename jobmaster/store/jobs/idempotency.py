"""`idempotency_key`: in a cluster, a name and a key stand for one job for as long as that job is kept there.

A unique index decides between callers, so the second waits until the first has committed or rolled back. A caller whose
job must wait for a commit in another database reserves an id at once, and whoever comes first makes the job with it.
The two sides of a migration count as one cluster.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db import OperationalError, transaction
from django.db.models import QuerySet

from jobmaster.models import IdempotencyKey, Job
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.transactions import BATCH, is_serialization_failure, outside_transactions, table
from jobmaster.values.ids import new_id_block

# No transaction that has reserved an id lasts this long.
_RESERVATION = timedelta(days=7)
# The id of each key's job.
Ids = dict[str, UUID]


def insert_or_find(cluster: ClusterConfig, shared: Columns, rows: Sequence[Columns]) -> tuple[Ids, list[UUID]]:
    """Also returns the ids of the new jobs. Call it in a transaction, with one row for each key, in their order."""
    db, by_key = cluster.database, {row["idempotency_key"]: row for row in rows}
    found, own = _at_any_isolation(cluster, shared["name"], {key: UUID(row["id"]) for key, row in by_key.items()})
    if own:
        job_rows.insert(db, shared, [by_key[key] | {"id": pk.hex} for key, pk in own.items()])
    return found | own, list(own.values())


def reserve(cluster: ClusterConfig, name: str, keys: Sequence[str]) -> Ids:
    """The id that each key's job has, or will have."""
    first_id = new_id_block()
    wanted = {key: UUID(int=first_id + n) for n, key in enumerate(keys)}
    found, entries = _enter(cluster, name, wanted, reserved_at=clock.now(cluster.database))
    return found | {entry.key: entry.job_id for entry in entries}


def _at_any_isolation(cluster: ClusterConfig, name: str, wanted: Ids) -> tuple[Ids, Ids]:
    """Under REPEATABLE READ a key that is newer than the caller's snapshot can be read only from outside."""
    try:
        with transaction.atomic(using=cluster.database):
            return _take(cluster, name, wanted)
    except OperationalError as error:
        if not is_serialization_failure(error):
            raise
        with outside_transactions():
            newer = _jobs_in([cluster], name, wanted)
        if not newer:
            raise
    found, own = _at_any_isolation(cluster, name, {key: pk for key, pk in wanted.items() if key not in newer})
    return found | newer, own


def _take(cluster: ClusterConfig, name: str, wanted: Ids) -> tuple[Ids, Ids]:
    """The jobs that exist, and those that are this caller's to make."""
    found, entries = _enter(cluster, name, wanted, reserved_at=None)
    own = {entry.key: entry.job_id for entry in entries if entry.job_id == wanted[entry.key]}
    if reserved := [entry.pk for entry in entries if entry.reserved_at]:
        unmet = table(IdempotencyKey, cluster.database).filter(pk__in=reserved, reserved_at__isnull=False)
        own |= dict(unmet.select_for_update().order_by("key").values_list("key", "job_id"))
        unmet.update(reserved_at=None)
    return found | {entry.key: entry.job_id for entry in entries if entry.key not in own}, own


def _enter(
    cluster: ClusterConfig, name: str, wanted: Ids, reserved_at: datetime | None
) -> tuple[Ids, list[IdempotencyKey]]:
    """The jobs that the other side of a migration has, and this cluster's row for each other key.

    That side is asked before and after, because a job may be on its way from there or to there.
    """
    partners = _partners(cluster)
    found = _jobs_in(partners, name, wanted)
    entries: dict[str, IdempotencyKey] = {}
    # Again if a key's job was purged between the two statements.
    while missing := [key for key in wanted if key not in found and key not in entries]:
        new = [
            IdempotencyKey(cluster=cluster.name, name=name, key=key, job_id=wanted[key], reserved_at=reserved_at)
            for key in missing
        ]
        table(IdempotencyKey, cluster.database).bulk_create(new, ignore_conflicts=True)
        # An old snapshot may still show the row of a purged job beside ours, which is the newer.
        entries |= {entry.key: entry for entry in _entries(cluster, name, missing).order_by("key", "pk")}
    if moved := _jobs_in(partners, name, entries):
        _entries(cluster, name, moved).filter(job_id__in=[wanted[key] for key in moved]).delete()
    return found | moved, [entry for key, entry in entries.items() if key not in moved]


def _partners(cluster: ClusterConfig) -> list[ClusterConfig]:
    others = (other for other in clusters.every().values() if not other.is_archived)
    return [other for other in others if other.name == cluster.migrate_to or other.migrate_to == cluster.name]


def _entries(cluster: ClusterConfig, name: str, keys: Collection[str]) -> QuerySet[IdempotencyKey]:
    return table(IdempotencyKey, cluster.database).filter(cluster=cluster.name, name=name, key__in=list(keys))


def _jobs_in(places: list[ClusterConfig], name: str, keys: Mapping[str, object]) -> Ids:
    return {
        key: pk
        for place in places
        for key, pk in _entries(place, name, keys).filter(reserved_at__isnull=True).values_list("key", "job_id")
    }


def follow(db: str, ids: Collection[UUID], target: str) -> None:
    """For jobs that have joined another cluster. An archive frees their keys, and one that is in use there stays."""
    among(table(IdempotencyKey, db), ids, "job_id").delete()
    if not clusters.get(target).is_archived:
        keyed = among(table(Job, db), ids).filter(idempotency_key__isnull=False)
        rows = keyed.order_by("name", "idempotency_key").values_list("pk", "name", "idempotency_key")
        new = (IdempotencyKey(cluster=target, name=name, key=str(key), job_id=pk) for pk, name, key in rows)
        table(IdempotencyKey, db).bulk_create(new, ignore_conflicts=True)


def forget(db: str, job_id: UUID) -> None:
    """For a job that has gone, even if by SQL that left its key behind."""
    table(IdempotencyKey, db).filter(job_id=job_id).delete()


def forget_unmet_reservations(db: str) -> bool:
    """Those of callers that rolled back. Returns whether there may be more."""
    old = table(IdempotencyKey, db).filter(reserved_at__isnull=False, reserved_at__lt=clock.now(db) - _RESERVATION)
    ids = list(old.values_list("pk", flat=True)[:BATCH])
    old.filter(pk__in=ids).delete()
    return len(ids) == BATCH
