"""Making PostgreSQL fetch a batch's rows through their index, whatever its statistics say.

Left to itself it may read the whole table for each batch, or all of a partial index that it believes to be empty.
"""

from collections.abc import Collection
from typing import Any, TypeVar
from uuid import UUID

from django.db import connections, transaction
from django.db.models import BooleanField, Case, F, Func, Q, QuerySet, Value, When
from django.db.models.expressions import RawSQL

from jobmaster.store.db import dialects

Rows = TypeVar("Rows", bound=QuerySet[Any, Any])


def among(rows: Rows, ids: Collection[UUID | str] | Collection[int], column: str = "pk") -> Rows:
    """`column` leads an index. The planner cannot count the ids in a subquery, and takes them for a few."""
    if not ids or not dialects.of(rows.db).has_job_statements:
        return rows.filter(**{f"{column}__in": ids})
    array = "bigint[]" if isinstance(next(iter(ids)), int) else "uuid[]"
    text = "{" + ",".join(map(str, ids)) + "}"
    if column != "pk":
        # If a few keys have most of the rows, it reads the table all the same. Then let it do so only for those.
        # A range, because with = the order would mean nothing, and the order is what calls for the index.
        first = f"SELECT true FROM {rows.model._meta.db_table} WHERE {column} BETWEEN one AND one ORDER BY {column}"
        any_is_there = f"EXISTS (SELECT FROM unnest(%s::{array}) AS one WHERE ({first} LIMIT 1))"
        rows = rows.filter(RawSQL(any_is_there, [text], BooleanField()))
    is_among = Func(
        F(column),
        Value(text),
        template=f"%(expressions)s::{array})::{array})",
        arg_joiner=" = ANY((SELECT ",
        output_field=BooleanField(),
    )
    return rows.filter(is_among)


def unindexed(condition: Q) -> Case:
    """Checked on each row that the other filters find."""
    return Case(When(condition, then=True), default=False)


def flagged(rows: Rows, column: str) -> Rows:
    """For a boolean column that is an index's condition.

    It is spelt twice, because SQLite matches a condition by its spelling, and Django has had two.
    """
    if dialects.of(rows.db).has_job_statements:
        return rows.filter(**{column: True})
    return rows.filter(RawSQL(f"{column} AND {column} = 1", [], BooleanField()))


def in_index_order(page: QuerySet[Any, Any]) -> list[Any]:
    """The first rows of an index. If the planner takes them for all there are, it would fetch all and sort them."""
    if not dialects.of(page.db).has_job_statements:
        return list(page)
    with transaction.atomic(using=page.db), connections[page.db].cursor() as cursor:
        cursor.execute("SET LOCAL enable_sort = off")
        rows = list(page)
        # So that the setting does not outlive the read in a caller's transaction.
        transaction.set_rollback(True, using=page.db)
    return rows
