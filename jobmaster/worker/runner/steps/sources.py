"""What `iterate` can go through. Each gives its items in batches, with the cursor that stands for each item."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import pairwise
from operator import attrgetter, eq, itemgetter
from typing import Any, NoReturn

from django.db.models import Manager, Model, QuerySet

from jobmaster.exceptions import InvalidStep
from jobmaster.models.django_internals import is_sliced, selected_names
from jobmaster.store.db.paging import batches

_BATCH = 1000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
Batch = Iterator[tuple[Any, Any]]


class Rows:
    """The cursor is the primary key of the last row that is done."""

    def __init__(self, name: str, rows: QuerySet[Any, Any]) -> None:
        query, key = rows.query, rows.model._meta.pk
        self._name, self._key_names = name, ("pk", key.name, key.attname)
        if is_sliced(rows) or query.combinator:
            _refuse(name, "a sliced or combined queryset, which cannot be continued. Filter it instead")
        if not query.standard_ordering or (query.order_by and query.order_by[0] not in self._key_names):
            _refuse(name, "an ordered queryset, but goes in the order of the primary key. Leave out order_by()")
        self._rows, self._selected = rows.order_by("pk"), selected_names(rows)
        if self._selected and not set(self._selected) & set(self._key_names):
            _refuse(name, "values without the primary key, which is its cursor. Select that too")
        self.fingerprint = rows.model._meta.label

    def after(self, cursor: Any) -> tuple[Batch, bool]:
        """The next batch, and whether there may be more."""
        rest = self._rows if cursor is None else self._rows.filter(pk__gt=cursor)
        rows = list(rest[:_BATCH])
        # At once, since deleting an instance clears its key.
        keys = list(map(self._key_reader(rows[0]), rows)) if rows else []
        if any(map(eq, keys, keys[1:])):
            self._require_alike(keys, rows)
        if has_more := len(rows) == _BATCH:
            # The last key may have more rows, so the next batch begins with it.
            keys = keys[: keys.index(keys[-1]) or None]
        return zip(keys, rows, strict=False), has_more

    def _require_alike(self, keys: list[Any], rows: list[Any]) -> None:
        """A cursor stands for all the rows with its key, so a later run would skip the rest of them."""
        if isinstance(rows[0], Model):
            rows = [[getattr(row, name, None) for name in self._rows.query.annotation_select] for row in rows]
        if any(one[0] == other[0] and one != other for one, other in pairwise(zip(keys, rows, strict=True))):
            _refuse(self._name, "different rows with one primary key. Go through the model on the join's other side")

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
            digest.update(_as_text(some).encode())
        self.fingerprint = digest.hexdigest()

    def after(self, cursor: int | None) -> tuple[Batch, bool]:
        done = cursor or 0
        return enumerate(self._items[done:], done + 1), False


def _as_text(items: Sequence[Any]) -> str:
    try:
        return json.dumps(items, default=_described, sort_keys=True)
    except TypeError:
        return json.dumps(_with_text_keys(items), default=_described, sort_keys=True)


def _with_text_keys(item: object) -> object:
    """For dicts whose keys JSON lacks, or cannot sort."""
    if isinstance(item, dict):
        return {repr(_described(key)): _with_text_keys(value) for key, value in item.items()}
    return list(map(_with_text_keys, item)) if isinstance(item, list | tuple) else item


def _described(item: object) -> object:
    """Alike in every process. A row is still the same item when its columns have changed."""
    if isinstance(item, Model):
        return [item._meta.label, item.pk]
    if isinstance(item, Set):
        return sorted(map(repr, item))
    return _ADDRESS.sub("", repr(item))


def _refuse(name: str, given: str) -> NoReturn:
    raise InvalidStep(f"The step {name!r} was given {given}.")


def source_of(name: str, given: object) -> Rows | Items:
    if isinstance(given, QuerySet | Manager):
        return Rows(name, given.all())
    if not isinstance(given, Sequence) or isinstance(given, str | bytes):
        _refuse(name, f"a {type(given).__name__}, but needs a queryset, or a sequence such as a sorted list")
    return Items(given)
