"""Unique keys of jobs that are inserted after another database's commit. The id that the caller gets must come true.

It is that of the job which waits now, or else a promise: a job with that id is inserted, whoever has the key by then.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID
from weakref import WeakKeyDictionary, WeakValueDictionary

from django.db import connections

from jobmaster.models import Job
from jobmaster.store.db.dialects.by_key import flagged
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import uniqueness


@dataclass
class Promise:
    id: UUID
    is_kept: bool = False


# By connection, and so by thread. A promise lasts as long as a commit callback has it.
_made: WeakKeyDictionary[object, WeakValueDictionary[tuple[str, str, str], Promise]] = WeakKeyDictionary()


class Promises:
    """Those of one call. It shares them with earlier calls that wait for the same commit."""

    def __init__(self, db: str, shared: Columns) -> None:
        self._db, self._shared = db, shared
        self._cluster, self._name = shared["cluster"], shared["name"]
        self._by_key: dict[str, Promise] = {}

    def foresee(self, rows: Sequence[Columns]) -> list[UUID]:
        """The id of the job for each row."""
        absorbing = flagged(table(Job, self._db), "absorbs_duplicates").filter(cluster=self._cluster, name=self._name)
        keys = {row["unique_key"] for row in rows}
        waiting = dict(absorbing.filter(unique_key__in=keys).values_list("unique_key", "pk"))
        return [waiting.get(row["unique_key"]) or self._promise(row) for row in rows]

    def _promise(self, row: Columns) -> UUID:
        made, key = _made.setdefault(connections[self._db], WeakValueDictionary()), row["unique_key"]
        promise = made.get((self._cluster, self._name, key))
        if promise is None or promise.is_kept:
            promise = made[self._cluster, self._name, key] = Promise(UUID(row["id"]))
        return self._by_key.setdefault(key, promise).id

    def keep(self, rows: Sequence[Columns]) -> list[UUID]:
        """Insert the rows, after the commit. Returns the ids of the new jobs."""
        wanted = []
        for row in rows:
            if (promise := self._by_key.get(row["unique_key"])) is None:
                wanted.append(row)
            elif not promise.is_kept:
                promise.is_kept = True
                wanted.append(row | {"id": promise.id.hex})
        found = set(uniqueness.insert_or_find(self._db, self._shared, wanted)) if wanted else set()
        if broken := [row for row in wanted if row["unique_key"] in self._by_key and UUID(row["id"]) not in found]:
            uniqueness.insert_beside(self._db, self._shared, broken)
        return [pk for row in wanted if (pk := UUID(row["id"])) in found or row["unique_key"] in self._by_key]
