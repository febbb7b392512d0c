"""Reading tables of any size at a bounded cost: capped counts, pages by cursor, and a time limit."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypedDict, overload

from django.core.exceptions import ValidationError
from django.db import connections
from django.db.models import Q, QuerySet
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode
from django.utils.translation import gettext as _

from jobmaster.exceptions import InvalidOption, JobMasterError
from jobmaster.queries.records import Moment, Public
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.base import TimeLimitReached
from jobmaster.store.db.transactions import Row

COUNT_CAP = 10_000
MOST_TAKEN = 1000
SEARCH_SECONDS = 5.0
UNKNOWN_CURSOR = "cursor: is not one that this list gave"


class SearchTooSlow(JobMasterError):
    """No index serves this mix of filters, and the table is too large to read through."""


class Count(TypedDict):
    count: Public[int]
    capped: Public[bool]


@overload
def iso(moment: datetime) -> Moment: ...
@overload
def iso(moment: datetime | None) -> Moment | None: ...
def iso(moment: datetime | None) -> Moment | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def count_up_to(rows: QuerySet[Any], cap: int, order: Sequence[str]) -> Count:
    """`order` is an index's own, which keeps the planner from betting on a scan of the table."""
    count = rows.order_by(*order).values_list(order[0].lstrip("-"))[: cap + 1].count()
    return {"count": min(count, cap), "capped": count > cap}


def within(column: str, since: datetime | None, until: datetime | None) -> Q:
    return Q(**{f"{column}__{test}": moment for test, moment in (("gte", since), ("lt", until)) if moment})


def check_take(take: int) -> None:
    if not 1 <= take <= MOST_TAKEN:
        raise InvalidOption(f"take: must be from 1 to {MOST_TAKEN}")


def page(rows: QuerySet[Row], order: Sequence[str], take: int, cursor: str | None) -> tuple[list[Row], str | None]:
    """The rows after the cursor, and the next cursor if there are more. `order` ends in a unique column."""
    check_take(take)
    if cursor:
        try:
            rows = rows.filter(after(order, json.loads(urlsafe_base64_decode(cursor))))
        except (ValueError, TypeError, LookupError, ValidationError):
            raise InvalidOption(UNKNOWN_CURSOR) from None
    with time_limit(rows.db):
        found = list(rows.order_by(*order)[: take + 1])
    if len(found) <= take:
        return found, None
    last = [str(getattr(found[take - 1], column.lstrip("-"))) for column in order]
    return found[:take], urlsafe_base64_encode(json.dumps(last).encode())


def after(order: Sequence[str], values: Sequence[Any]) -> Q:
    """The rows beyond the one that has these values."""
    name, beyond = order[0].lstrip("-"), "lt" if order[0].startswith("-") else "gt"
    past = Q(**{f"{name}__{beyond}": values[0]})
    if len(order) == 1:
        return past
    return Q(**{f"{name}__{beyond}e": values[0]}) & (past | after(order[1:], values[1:]))


def up_to(order: Sequence[str], values: Sequence[Any]) -> Q:
    """The others."""
    within = Q(**{f"{order[0].lstrip('-')}__{'gte' if order[0].startswith('-') else 'lte'}": values[0]})
    return within if len(order) == 1 else within & ~after(order, values)


@contextmanager
def time_limit(db: str, seconds: float | None = None) -> Iterator[None]:
    """For reads only."""
    try:
        with dialects.of(db).time_limit(connections[db], max(0.01, SEARCH_SECONDS if seconds is None else seconds)):
            yield
    except TimeLimitReached:
        raise SearchTooSlow(_("This search was stopped, because it took too long. Narrow it down.")) from None
