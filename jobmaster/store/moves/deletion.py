"""Taking jobs and schedules out of a database, and what keeps them in it.

Django's collector is not used: it loads every row for the sake of signals, and would cascade into the project's tables.
"""

from collections.abc import Collection, Iterator
from typing import Any
from uuid import UUID

from django.db import connections, models, router
from django.db.models import Count, ForeignObjectRel, OuterRef, QuerySet, Subquery
from django.db.models.lookups import In

from jobmaster.models import Dependency, Failure, IdempotencyKey, Job, Log, Reprieve, Schedule, Signal, Step, Tag
from jobmaster.models.django_internals import delete_in_one_statement
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.db.dialects.by_key import among, in_index_order
from jobmaster.store.db.transactions import table

Movable = type[Job] | type[Schedule]
# The rows that are part of a job, and are copied with it.
PARTS = (Failure, Log, Tag, Reprieve, Dependency, Step, Signal)
# Django 6.1 adds the second.
_SETS_NULL = (models.SET_NULL, getattr(models, "DB_SET_NULL", models.SET_NULL))


def keys_of(ids: Collection[UUID]) -> list[str]:
    """For ids that go into many statements, each of which would spell them out again."""
    return [pk.hex for pk in ids]


def _referrers(model: Movable, db: str, ids: Collection[UUID], *, nullable: bool) -> Iterator[tuple[str, Any]]:
    """The column and the rows of each of the project's foreign keys to these rows, hidden ones too."""
    for relation in model._meta.get_fields(include_hidden=True):
        if not isinstance(relation, ForeignObjectRel) or relation.many_to_many:
            continue
        referrer: Any = relation.related_model
        if referrer._meta.app_label == model._meta.app_label or (relation.on_delete in _SETS_NULL) != nullable:
            continue
        home = router.db_for_write(referrer)
        # Only a key without a constraint can point into another database.
        places = set() if getattr(relation.field, "db_constraint", True) else {home}
        if db == home or referrer._meta.db_table in connections[db].introspection.table_names():
            places.add(db)
        for place in places:
            column = relation.field.attname
            yield column, table(referrer, place).filter(**{f"{column}__in": ids}).order_by()


def kept_by_project(model: Movable, db: str, ids: Collection[UUID]) -> set[UUID]:
    keys = _referrers(model, db, ids, nullable=False)
    return {pk for column, rows in keys for pk in rows.values_list(column, flat=True).distinct()}


def kept_by_dependants(ids: Collection[UUID]) -> set[UUID]:
    in_use = {cluster.database for cluster in clusters.every().values() if not cluster.is_archived}
    kept: set[UUID] = set()
    keys = keys_of(ids)
    for db in lookup.places():
        if db not in in_use:
            continue
        links = among(table(Dependency, db), keys, "parent_id")
        # Most batches have none, and this costs a fraction of what follows.
        if links.order_by("parent_id").values("parent_id").first():
            # Not a join, whose plan would hang on the statistics.
            status = Subquery(table(Job, db).filter(pk=OuterRef("job_id")).values("status"))
            # Once for each parent, and only as far as its first unfinished dependant. The order calls for the index.
            own = table(Dependency, db).filter(In(status, (*Job.WAITING, *Job.ACTIVE)), parent_id=OuterRef("parent_id"))
            first = Subquery(own.order_by("-pending").values("job_id")[:1])
            parents = links.values("parent_id").annotate(Count("parent_id"))
            kept.update(pk for pk, dependant in in_index_order(parents.values_list("parent_id", first)) if dependant)
    return kept


def remove(model: Movable, db: str, ids: Collection[UUID]) -> None:
    """The caller holds the rows' locks, and has left out those that are kept."""
    for column, rows in _referrers(model, db, ids, nullable=True):
        rows.update(**{column: None})
    erase(model, db, ids)


def erase(model: Movable, db: str, ids: Collection[UUID]) -> None:
    """Delete rows with their parts, whatever refers to them."""
    if not ids:
        return
    keys = keys_of(ids)
    if model is Job:
        for part in (*PARTS, IdempotencyKey):
            delete(among(table(part, db), keys, "job_id"))
    delete(among(table(model, db), keys))


def delete(rows: QuerySet[Any]) -> None:
    """One statement, and no signals."""
    delete_in_one_statement(rows)
