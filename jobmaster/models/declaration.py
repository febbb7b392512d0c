from django.db import models

from jobmaster import bounds
from jobmaster.models.fields import cluster_field, payload_field


class Declaration(models.Model):
    """One version of a code schedule, kept while some live process declares it."""

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    digest = models.CharField(max_length=64)
    fields = payload_field()
    appeared_at = models.DateTimeField()
    declared_until = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "digest"], name="jobmaster_declaration_digest")]

    def __str__(self) -> str:
        return self.name
