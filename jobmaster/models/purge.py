from django.db import models

from jobmaster.models.fields import cluster_field


class Purge(models.Model):
    """A purge too large for a request, which coordinators carry out."""

    cluster = cluster_field()
    finished_before = models.DateTimeField()
    statuses = models.JSONField(default=list)
    total = models.BigIntegerField(default=0)
    done = models.BigIntegerField(default=0)
    requested_by = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"purge of {self.cluster} before {self.finished_before}"
