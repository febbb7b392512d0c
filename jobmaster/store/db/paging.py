"""Going through any number of rows or items, a batch at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import QuerySet

from jobmaster.store.db.dialects.by_key import in_index_order
from jobmaster.store.db.transactions import BATCH

T = TypeVar("T")
_READ_AHEAD = 200_000
# Is given a page of ids, and returns those that have left.
Act = Callable[[list[UUID]], Collection[UUID]]


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


class Walk:
    """Goes through rows in the order of an indexed time, where most leave the selection and some stay in it.

    It remembers its place, so that rows which stay are passed over once, however many there are.
    Rows of one instant are sorted by id only when some of them stay: the index does not have that order.
    """

    def __init__(self, column: str) -> None:
        self._column = column
        self._moment: datetime | None = None
        self._after: UUID | None = None

    def steps(self, rows: QuerySet[Any], act: Act, size: int) -> Iterator[int]:
        """Go on to the end of `rows`, and do not chase new ones. Yields how many left with each page."""
        is_last = is_backlog = False
        while not is_last:
            page = self._page(rows, size, is_backlog)
            is_backlog = len(page) == size
            is_last = len(page) < size and self._after is None
            if is_last and not page:
                return
            left = set(act([pk for pk, _ in page])) if page else set()
            self._advance(page, left, size)
            if page:
                yield len(left)

    def _page(self, rows: QuerySet[Any], size: int, is_backlog: bool) -> list[tuple[UUID, datetime]]:
        rows = rows.values_list("pk", self._column)
        if self._after is not None:
            return list(rows.filter(**{self._column: self._moment}, pk__gt=self._after).order_by("pk")[:size])
        rows = rows.filter(**{f"{self._column}__gte": self._moment} if self._moment else {}).order_by(self._column)
        return in_index_order(rows[:size]) if is_backlog else list(rows[:size])

    def _advance(self, page: list[tuple[UUID, datetime]], left: set[UUID], size: int) -> None:
        if page:
            self._moment = page[-1][1]
        if len(page) < size and self._moment:
            self._moment, self._after = self._moment + timedelta(microseconds=1), None
        elif self._after is not None:
            self._after = page[-1][0]
        elif any(moment == self._moment and pk not in left for pk, moment in page):
            self._after = UUID(int=0)


def by_id(rows: QuerySet[Any], size: int) -> Iterator[list[Any]]:
    """Pages of ids, in their order."""
    return ([pk for (pk,) in page] for page in values_by_id(rows, size))


def values_by_id(rows: QuerySet[Any], size: int, *columns: str) -> Iterator[list[Any]]:
    """Pages of each row's id and these columns. The caller checks them again, because they are read far ahead.

    No index need have the selection in the order of its ids, and then each read costs as much as reading all of it.
    Rows that are added meanwhile are left out, or the caller would come to those that it has made itself.
    """
    ordered = rows.order_by("pk").values_list("pk", *columns)
    ahead = list(ordered[:_READ_AHEAD])
    if len(ahead) == _READ_AHEAD:
        ordered = ordered.filter(pk__lte=(ordered.last() or ahead[-1])[0])
    while ahead:
        yield from batches(ahead, size)
        ahead = list(ordered.filter(pk__gt=ahead[-1][0])[:_READ_AHEAD]) if len(ahead) == _READ_AHEAD else []


def ids_after(rows: QuerySet[Any], after: UUID | None, size: int) -> list[Any]:
    """One page of ids, for a caller that keeps the place itself."""
    return list((rows.filter(pk__gt=after) if after else rows).order_by("pk").values_list("pk", flat=True)[:size])
