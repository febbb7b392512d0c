"""What jobs, schedules, failures and logs share: they belong to a cluster, and an archived cluster is read-only."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

from django.db import models

from jobmaster.api.frames import hiding_arguments
from jobmaster.models.django_internals import chosen_database, forget_results, refuse_slice
from jobmaster.models.tracked import Tracked, TrackedQuerySet, Values

Row = TypeVar("Row", bound="Clustered")


class ClusteredQuerySet(TrackedQuerySet[Row]):
    def in_cluster(self, name: str) -> Self:
        """The rows of one cluster, read from its own database."""
        from jobmaster.store.cluster import clusters

        cluster = clusters.get(name)
        return self.using(cluster.database).filter(**{self.model.CLUSTER_PATH: cluster.name})

    @hiding_arguments
    def bulk_update(self, objs: Iterable[Row], fields: Iterable[str], batch_size: int | None = None) -> int:
        objs = list(objs)
        for row in objs:
            row._refuse_archived(chosen_database(self))
        return super().bulk_update(objs, fields, batch_size)

    @hiding_arguments
    def update(self, **kwargs: Any) -> int:
        from jobmaster.store.cluster import clusters

        refuse_slice(self, "update")
        if isinstance(kwargs.get("cluster"), str):
            clusters.refuse_archived(kwargs["cluster"])
        for value in kwargs.values():
            if isinstance(value, Clustered):
                value._refuse_archived(None)
        clusters.refuse_archived_rows(self)
        forget_results(self)
        return self.using(clusters.write_database(self))._update_rows(kwargs)

    def delete(self) -> tuple[int, dict[str, int]]:
        from jobmaster.store.cluster import clusters

        refuse_slice(self, "delete")
        clusters.refuse_archived_rows(self)
        forget_results(self)
        return self.using(clusters.write_database(self))._delete_rows()

    # As on Django's own: a manager must not delete everything. Templates are kept off by `alters_data`, inherited.
    delete.queryset_only = True  # type: ignore[attr-defined]

    def _check_new(self, rows: list[Row], db: str, overwritten: list[str]) -> None:
        from jobmaster.store.cluster import clusters

        if clusters.archived_names():
            for name in {name for row in rows for name in row._named_clusters()}:
                clusters.refuse_archived(name)

    def _update_rows(self, values: Values) -> int:
        return super().update(**values)

    def _delete_rows(self) -> tuple[int, dict[str, int]]:
        return super().delete()


class Clustered(Tracked):
    CLUSTER_PATH: ClassVar[str] = "cluster"

    class Meta:
        abstract = True

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        self._refuse_archived(using)
        super()._store(using, named, is_new=is_new)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        self._refuse_archived(kwargs.get("using"))
        return super().delete(*args, **kwargs)

    def _named_clusters(self) -> set[str]:
        """Its own, and that of the job which it is part of."""
        return {getattr(row, "cluster", "") for row in (self, getattr(self, "job", None))} - {""}

    def _refuse_archived(self, using: str | None) -> None:
        """The stored row counts too: it may have been archived since this instance was read."""
        from jobmaster.store.cluster import clusters

        if clusters.archived_names():
            for name in self._named_clusters():
                clusters.refuse_archived(name)
            if not self._state.adding:
                stored: Any = models.QuerySet(type(self), using=using or self._state.db).filter(pk=self.pk)
                clusters.refuse_archived_rows(stored)


class Movable(Clustered):
    """A job or a schedule. While it is on its way to another database, it neither runs nor changes."""

    move_id = models.UUIDField(null=True, blank=True, editable=False)
    # The row at the move's target, which is inert until the original has gone.
    is_copy = models.BooleanField(default=False, db_default=False, editable=False)

    class Meta:
        abstract = True
