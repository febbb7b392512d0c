"""What `iterate` can go through. Each gives its items in batches, with the cursor that stands for each item."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence, Set
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import Manager, Model, QuerySet

from jobmaster.models.django_internals import is_sliced, selected_names
from jobmaster.store.db.paging import batches

_BATCH = 1000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
Batch = Iterator[tuple[Any, Any]]


class Rows:
    """The cursor is the primary key of the last row that is done."""

    def __init__(self, rows: QuerySet[Any, Any]) -> None:
        query, key = rows.query, rows.model._meta.pk
        self._key_names = ("pk", key.name, key.attname)
        if is_sliced(rows) or query.combinator:
            raise ValueError("a sliced or combined queryset, which cannot be continued. Filter it instead")
        if not query.standard_ordering or (query.order_by and query.order_by[0] not in self._key_names):
            raise ValueError("an ordered queryset, but goes in the order of the primary key. Leave out order_by()")
        self._rows, self._selected = rows.order_by("pk"), selected_names(rows)
        if self._selected and not set(self._selected) & set(self._key_names):
            raise ValueError("values without the primary key, which is its cursor. Select that too")
        self.fingerprint = rows.model._meta.label

    def after(self, cursor: Any) -> tuple[Batch, bool]:
        """The next batch, and whether there may be more."""
        rest = self._rows if cursor is None else self._rows.filter(pk__gt=cursor)
        rows = list(rest[:_BATCH])
        # At once, since deleting an instance clears its key.
        keys = list(map(self._key_reader(rows[0]), rows)) if rows else []
        return zip(keys, rows, strict=True), len(rows) == _BATCH

    def _key_reader(self, row: object) -> Callable[[Any], Any]:
        attname = self._key_names[-1]
        if isinstance(row, Model):
            return attrgetter(attname)
        if isinstance(row, dict):
            return itemgetter(next(name for name in self._key_names if name in row))
        if isinstance(row, tuple):
            names = self._selected or [field.attname for field in self._rows.model._meta.concrete_fields]
            return itemgetter(next(place for place, name in enumerate(names) if name in self._key_names))
        return lambda key: key


class Items:
    """The cursor is the number of items that are done."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items if isinstance(items, range) else tuple(items)
        digest = hashlib.blake2b(digest_size=8)
        for some in [[items]] if isinstance(items, range) else batches(self._items):
            digest.update(json.dumps(some, default=_described, skipkeys=True, sort_keys=True).encode())
        self.fingerprint = digest.hexdigest()

    def after(self, cursor: int | None) -> tuple[Batch, bool]:
        done = cursor or 0
        return enumerate(self._items[done:], done + 1), False


def _described(item: object) -> object:
    """Alike in every process. A row is still the same item when its columns have changed."""
    if isinstance(item, Model):
        return [item._meta.label, item.pk]
    if isinstance(item, Set):
        return sorted(map(repr, item))
    return _ADDRESS.sub("", repr(item))


def source_of(given: object) -> Rows | Items:
    """Raises a ValueError that says what it was given."""
    if isinstance(given, QuerySet | Manager):
        return Rows(given.all())
    if not isinstance(given, Sequence) or isinstance(given, str | bytes):
        raise ValueError(f"a {type(given).__name__}, but needs a queryset, or a sequence such as a sorted list")
    return Items(given)
