"""What a job can be found by, in tables of their own so that other jobs pay for no index."""

from django.db import models
from django.db.models import Index, Q, UniqueConstraint

from jobmaster.models.exact_fields import DateTimeField
from jobmaster.models.fields import cluster_field
from jobmaster.values import bounds


class Tag(models.Model):
    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "tag_rows", db_constraint=False, db_index=False)
    text = models.CharField(max_length=bounds.KEY_LENGTH)

    class Meta:
        default_permissions = ()
        indexes = [
            Index(fields=["text", "job"], name="jobmaster_tag_text"),
            Index(fields=["job"], name="jobmaster_tag_job"),
        ]

    def __str__(self) -> str:
        return self.text


class IdempotencyKey(models.Model):
    """Which job a key stands for. An archived job has no such row."""

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    key = models.CharField(max_length=bounds.KEY_LENGTH)
    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "+", db_constraint=False, db_index=False)
    # Set while only the id exists, because the job waits for a commit in another database.
    reserved_at = DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            Index(fields=["job"], name="jobmaster_idempotency_job"),
            Index(fields=["reserved_at"], condition=Q(reserved_at__isnull=False), name="jobmaster_idempotency_unmet"),
        ]
        constraints = [UniqueConstraint(fields=["cluster", "name", "key"], name="jobmaster_idempotency_key")]

    def __str__(self) -> str:
        return f"{self.name} {self.key}"
