"""The ids behind a count, so that an action takes exactly the jobs that were counted, and each of them once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timedelta
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Length

from jobmaster.models import CountedBatch
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.values.ids import new_id

KEPT = timedelta(days=1)
# The outcomes of jobs whose batch has none of its own.
NOT_REACHED, IN_DOUBT = "not_reached", "in_doubt"
_ID_BYTES = 16


def _batches(count_id: UUID) -> QuerySet[CountedBatch]:
    return table(CountedBatch, clusters.home_database()).filter(count_id=count_id)


def _split(packed: bytes | memoryview) -> list[bytes]:
    return [bytes(packed[at : at + _ID_BYTES]) for at in range(0, len(packed), _ID_BYTES)]


def _insert(count_id: UUID, ids: Iterable[bytes]) -> None:
    db = clusters.home_database()
    keep_until = clock.now(db) + KEPT
    rows = (
        CountedBatch(count_id=count_id, job_ids=b"".join(some), keep_until=keep_until) for some in batches(ids, BATCH)
    )
    with atomic(db):
        table(CountedBatch, db).bulk_create(rows, batch_size=50)


def add(count_id: UUID, ids: Iterable[UUID]) -> None:
    """While the count goes on. They may come in any order, and more than once."""
    _insert(count_id, (pk.bytes for pk in ids))


def close(count_id: UUID, last: Iterable[UUID]) -> tuple[UUID, int]:
    """Returns the id of the finished count, to which nothing can be added, and its number of jobs.

    They are put in the order of their ids, so that parents come before their dependants.
    """
    ids = {pk.bytes for pk in last}
    for packed in _batches(count_id).values_list("job_ids", flat=True):
        ids.update(_split(packed))
    _insert(closed := new_id(), sorted(ids))
    return closed, len(ids)


def take_next(count_id: UUID) -> tuple[int, list[UUID]] | None:
    """A batch's number and its jobs. Nobody else gets it, even if no outcome is ever noted."""
    free = _batches(count_id).filter(is_taken=False)
    while batch := free.order_by("pk").first():
        if free.filter(pk=batch.pk).update(is_taken=True):
            return batch.pk, [UUID(bytes=one) for one in _split(batch.job_ids)]
    return None


def note(count_id: UUID, number: int, tally: Mapping[str, int]) -> None:
    _batches(count_id).filter(pk=number).update(tally=dict(tally))


def outcomes(count_id: UUID) -> Counter[str]:
    total: Counter[str] = Counter()
    for tally, is_taken, size in _batches(count_id).values_list("tally", "is_taken", Length("job_ids")):
        total.update(tally or {IN_DOUBT if is_taken else NOT_REACHED: size // _ID_BYTES})
    return total
