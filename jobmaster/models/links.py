"""Rows that tie a job to its parents, and to the duplicates that it has absorbed."""

from django.db import models
from django.db.models import Index, Q

from jobmaster.models.exact_fields import DateTimeField


class Dependency(models.Model):
    """`job` waits for `parent`. The parent may have moved to another database, so its row need not be here."""

    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "parent_links", db_constraint=False, db_index=False)
    parent = models.ForeignKey(
        "jobmaster.Job", models.DO_NOTHING, "dependant_links", db_constraint=False, db_index=False
    )
    # Cleared when the parent's end has been dealt with, so that each link is looked at about once.
    pending = models.BooleanField(default=True)
    # Made by `context.join()`, which goes on however the parent ends.
    is_join = models.BooleanField(default=False, db_default=False)

    class Meta:
        default_permissions = ()
        indexes = [
            Index(fields=["job", "pending"], name="jobmaster_dependency_job"),
            Index(fields=["parent", "pending"], name="jobmaster_dependency_parent"),
            Index(fields=["id"], condition=Q(pending=True), name="jobmaster_dependency_pending"),
        ]

    def __str__(self) -> str:
        return f"{self.job_id} after {self.parent_id}"


class Reprieve(models.Model):
    """The later expiry of a duplicate that a job absorbed, until it is written to the job. None is no expiry."""

    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "+", db_constraint=False)
    expires_at = DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.job_id} until {self.expires_at}"
