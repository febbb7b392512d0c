from django.db import models

from jobmaster.models.exact_fields import DateTimeField
from jobmaster.models.fields import cluster_field
from jobmaster.values import bounds


class Waitlist(models.Model):
    """A limit behind which jobs are blocked, and when the coordinator should look at it again.

    A limit may have several rows until its next look, so that nobody waits for another in order to add one.
    """

    cluster = cluster_field()
    kind = models.CharField(max_length=11)
    key = models.CharField(max_length=bounds.KEY_LENGTH)
    check_at = DateTimeField()
    # The fair key of the job that was admitted last, and when that was.
    last_served = models.CharField(max_length=bounds.KEY_LENGTH, default="")
    still_since = DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["cluster", "kind", "key"], name="jobmaster_waitlist_gate"),
            models.Index(fields=["cluster", "check_at"], name="jobmaster_waitlist_due"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class RateUse(models.Model):
    """One start, which counts against a rate limit until it expires."""

    cluster = cluster_field()
    key = models.CharField(max_length=bounds.KEY_LENGTH)
    expires_at = DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["cluster", "key", "expires_at"], name="jobmaster_rateuse_key"),
            models.Index(fields=["expires_at"], name="jobmaster_rateuse_expiry"),
        ]

    def __str__(self) -> str:
        return f"{self.key} until {self.expires_at}"
