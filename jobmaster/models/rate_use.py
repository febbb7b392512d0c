from django.db import models

from jobmaster import bounds
from jobmaster.models.fields import cluster_field


class RateUse(models.Model):
    """One start, which counts against a rate limit until it expires."""

    cluster = cluster_field()
    key = models.CharField(max_length=bounds.KEY_LENGTH)
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["cluster", "key", "expires_at"], name="jobmaster_rateuse_key"),
            models.Index(fields=["expires_at"], name="jobmaster_rateuse_expiry"),
        ]

    def __str__(self) -> str:
        return f"{self.key} until {self.expires_at}"
