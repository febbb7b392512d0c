"""What jobs and schedules share: they belong to a cluster, and an archived cluster is read-only."""

from typing import Any, Self, TypeVar

from django.db import models

Row = TypeVar("Row", bound=models.Model)


class ClusteredQuerySet(models.QuerySet[Row]):
    def in_cluster(self, name: str) -> Self:
        """The rows of one cluster, read from its own database."""
        from jobmaster.store import clusters

        cluster = clusters.get(name)
        return self.using(cluster.database).filter(cluster=cluster.name)

    def update(self, **kwargs: Any) -> int:
        from jobmaster.store import clusters

        clusters.refuse_archived_rows(self)
        return super().update(**kwargs)

    def delete(self) -> tuple[int, dict[str, int]]:
        from jobmaster.store import clusters

        clusters.refuse_archived_rows(self)
        return super().delete()

    # As on Django's own: a manager must not delete everything, and a template must not call these.
    delete.queryset_only = True  # type: ignore[attr-defined]


class Clustered(models.Model):
    cluster: Any

    class Meta:
        abstract = True

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        from jobmaster.store import clusters

        clusters.refuse_archived(self.cluster)
        return super().delete(*args, **kwargs)
