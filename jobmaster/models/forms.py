"""What the admin remembers between requests, whichever process serves them."""

from django.db import models

from jobmaster.models.exact_fields import DateTimeField


class SentForm(models.Model):
    """A form that is being applied, or has been."""

    id = models.UUIDField(primary_key=True, editable=False)
    # Null while the request that has it is at work.
    reply = models.JSONField(null=True)
    keep_until = DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"form {self.id}"


class CountedBatch(models.Model):
    """Some of the jobs that an operator was shown the number of, and what has become of them."""

    count_id = models.UUIDField(db_index=True)
    # Sixteen bytes each.
    job_ids = models.BinaryField()
    is_taken = models.BooleanField(default=False)
    # How many jobs had each outcome.
    tally = models.JSONField(null=True)
    keep_until = DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"batch {self.pk} of {self.count_id}"
