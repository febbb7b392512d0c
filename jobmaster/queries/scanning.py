"""Reading a list that no index may serve, in steps of bounded cost, and saying how far that got."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NotRequired, TypedDict

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from jobmaster.exceptions import InvalidOption
from jobmaster.queries import reading
from jobmaster.queries.records import Moment, Public
from jobmaster.store.db.transactions import Row

# No step begins after the first, and none lasts longer than the second.
SCAN_SECONDS, STEP_SECONDS = 0.8, 0.6
# A step's rows. It starts small, and grows for as long as it is quick.
FIRST_STEP, _LARGEST_STEP, _GROWTH, _QUICK_SECONDS = 256, 65_536, 4, 0.05
_JUDGED_AT_ONCE = 200


class Paged(TypedDict):
    cursor: Public[str | None]
    # If the time ran out before the page was full: how far back the search has come.
    reached: NotRequired[Public[Moment]]


@dataclass(frozen=True)
class Stretch(Generic[Row]):
    """A part of a list. A guide says where a step ends: it is one or more querysets that include all of `rows`."""

    rows: QuerySet[Row]
    # It ends in a unique column, and it descends if a guide has several querysets.
    order: tuple[str, ...]
    # The column that tells how far back a row is.
    time: str
    # As few rows as an index may serve. If there is none, `rows` are tried in one step.
    narrow: Sequence[QuerySet[Row]] = ()
    # Rows that an index surely has in this order, for when the other is too slow.
    wide: Sequence[QuerySet[Row]] = ()

    @property
    def columns(self) -> list[str]:
        return [*(column.lstrip("-") for column in self.order), self.time]


@dataclass(frozen=True)
class _Place:
    stretch: int = 0
    is_wide: bool = False
    # The columns of the last row that has been dealt with.
    after: Sequence[Any] = ()

    def paged(self, *, is_cut_short: bool = False) -> Paged:
        text = json.dumps([self.stretch, self.is_wide, *map(str, self.after[:-1])])
        paged: Paged = {"cursor": urlsafe_base64_encode(text.encode())}
        return paged | {"reached": reading.iso(self.after[-1])} if is_cut_short else paged


def scan(
    stretches: Sequence[Stretch[Row]],
    take: int,
    cursor: str | None,
    accepts: Callable[[Row], bool] | None,
    *,
    patient: bool,
) -> tuple[list[Row], Paged]:
    """Up to `take` rows. `accepts` has the last word on each. A `patient` caller waits until it has them all."""
    reading.check_take(take)
    place = given = _place(stretches, cursor) if cursor else _Place()
    found: list[Row] = []
    last_found, size, deadline = place, FIRST_STEP, time.monotonic() + SCAN_SECONDS

    def is_time_to_stop() -> bool:
        """Never where it began, so that going on always gets further."""
        return not patient and bool(place.after) and place.after is not given.after and time.monotonic() > deadline

    while place.stretch < len(stretches):
        if is_time_to_stop():
            return found, place.paged(is_cut_short=True)
        stretch, began = stretches[place.stretch], time.monotonic()
        most = _JUDGED_AT_ONCE if accepts else take + 1 - len(found)
        try:
            candidates, edge = _step(stretch, place, size, most)
        except reading.SearchTooSlow:
            if not stretch.wide or size == 1:
                raise
            size = max(1, size // _GROWTH**2) if place.is_wide else FIRST_STEP
            place = replace(place, is_wide=True)
            continue
        for row in candidates:
            if is_time_to_stop():
                return found, place.paged(is_cut_short=True)
            place = replace(place, after=[getattr(row, column) for column in stretch.columns])
            if not accepts or accepts(row):
                if len(found) == take:
                    return found, last_found.paged()
                found.append(row)
                last_found = place
        if len(candidates) == most:
            size = min(size, max(FIRST_STEP, size // _GROWTH))
        elif edge:
            place = replace(place, after=edge)
            size = min(size * _GROWTH, _LARGEST_STEP) if time.monotonic() - began < _QUICK_SECONDS else size
        else:
            place, size = _Place(place.stretch + 1), FIRST_STEP
    return found, {"cursor": None}


def _step(stretch: Stretch[Row], place: _Place, size: int, most: int) -> tuple[list[Row], Sequence[Any] | None]:
    """The first candidates among the guide's next rows, and the last of those rows unless the guide ends there."""

    def rest(rows: QuerySet[Row]) -> QuerySet[Row]:
        return (rows.filter(reading.after(order, place.after)) if place.after else rows).order_by(*order)

    order, guide = stretch.order, stretch.wide if place.is_wide else stretch.narrow
    deadline = time.monotonic() + (STEP_SECONDS if stretch.wide and size > 1 else reading.SEARCH_SECONDS)
    edge, rows = None, rest(stretch.rows)
    if guide:
        with reading.time_limit(rows.db, deadline - time.monotonic()):
            ends = [end for part in guide for end in rest(part).values_list(*stretch.columns)[size - 1 : size]]
        edge = max(ends, default=None)
    if edge:
        rows = rows.filter(reading.up_to(order, edge))
    with reading.time_limit(rows.db, deadline - time.monotonic()):
        return list(rows[:most]), edge


def _place(stretches: Sequence[Stretch[Row]], cursor: str) -> _Place:
    try:
        number, is_wide, *after = json.loads(urlsafe_base64_decode(cursor))
        stretch = stretches[number]
        stretch.rows.filter(reading.after(stretch.order, after))
    except (ValueError, TypeError, LookupError, ValidationError):
        raise InvalidOption(reading.UNKNOWN_CURSOR) from None
    return _Place(number, bool(is_wide and stretch.wide), after)
