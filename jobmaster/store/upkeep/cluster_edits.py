"""Writing a cluster's row. Writers take turns, because the rules span all rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from jobmaster.models import Cluster
from jobmaster.models.django_internals import write_row
from jobmaster.models.tracked import Values, evaluated, is_same
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import atomic, lock_names, table
from jobmaster.store.upkeep import cluster_rules


@contextmanager
def taking_turns() -> Iterator[str]:
    db = clusters.home_database()
    try:
        with atomic(db):
            lock_names(db, ["clusters"])
            yield db
    finally:
        clusters.forget()


def create(row: Cluster) -> None:
    with taking_turns() as db:
        cluster_rules.validate(row)
        write_row(row, db, force_insert=True)
    row.mark_saved()


def save(row: Cluster, named: list[str] | None) -> None:
    """Lay what was changed in the instance, or the `named` fields, over the row as it is now."""
    with taking_turns() as db:
        stored = table(Cluster, db).filter(pk=str(row.pk).strip()).first()
        if not stored:
            if not row.is_new:
                raise ValidationError(f"The cluster {row.name!r} has been deleted.")
            create(row)
            return
        changes = row.changes_to(stored, Cluster.attnames() if row.is_new else named)
        if row.is_new:
            # What it leaves at the default, it says nothing about.
            changes = {name: value for name, value in changes.items() if not is_same(getattr(Cluster(), name), value)}
        merged = row if named is None else copy(stored)
        merged.take_from(stored, (name for name in Cluster.attnames() if name not in changes))
        merged.assign(changes)
        cluster_rules.validate(merged)
        write_row(merged, db)
    row.take_from(merged, Cluster.attnames(named))


def update(selected: QuerySet[Cluster], values: Values) -> int:
    if "name" in Cluster.attnames(values):
        raise ValidationError({"name": "A cluster cannot be renamed. Add another, and set migrate_to on this one."})
    with taking_turns() as db:
        found = evaluated(selected.using(db), values)
        for row in table(Cluster, db).filter(pk__in=found):
            row.assign(found[row.pk])
            save(row, None)
    return len(found)
