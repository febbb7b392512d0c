"""At an agent: the ids of the changes that a hub has asked for, each in the database that it changed."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from uuid import UUID

from jobmaster.models import AppliedChange
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import BATCH, atomic, lock_names, table

# Beyond the request's own deadline, after which no hub sends it.
_KEPT = timedelta(days=1)

Answer = Mapping[str, object]


def answer_to(change_id: UUID) -> Answer | None:
    """From any database that takes changes: its job or schedule may have moved since."""
    for db in dict.fromkeys(cluster.database for cluster in clusters.every().values() if not cluster.is_archived):
        if applied := table(AppliedChange, db).filter(pk=change_id).first():
            return dict(applied.answer)
    return None


def apply(db: str, change_id: UUID, seconds_left: float, change: Callable[[], Answer]) -> Answer:
    with atomic(db):
        # An earlier try, whose connection broke, may be committing at this moment.
        lock_names(db, [f"change {change_id}"])
        if applied := table(AppliedChange, db).filter(pk=change_id).first():
            return dict(applied.answer)
        answer = change()
        keep_until = clock.now(db) + timedelta(seconds=seconds_left) + _KEPT
        table(AppliedChange, db).create(pk=change_id, answer=answer, keep_until=keep_until)
    return answer


def forget_old(db: str) -> bool:
    """Returns whether there may be more."""
    old = table(AppliedChange, db).filter(keep_until__lt=clock.now(db))
    if ids := list(old.values_list("pk", flat=True)[:BATCH]):
        old.filter(pk__in=ids).delete()
    return len(ids) == BATCH
