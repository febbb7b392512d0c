from django.db import models
from django.db.models import Index, Q


class Dependency(models.Model):
    """`job` waits for `parent`. The parent may have moved to another database, so its row need not be here."""

    job = models.ForeignKey("jobmaster.Job", models.CASCADE, "parent_links", db_constraint=False, db_index=False)
    parent = models.ForeignKey(
        "jobmaster.Job", models.DO_NOTHING, "dependant_links", db_constraint=False, db_index=False
    )
    # Cleared when the parent's end has been dealt with, so that each link is looked at about once.
    pending = models.BooleanField(default=True)

    class Meta:
        default_permissions = ()
        indexes = [
            Index(fields=["job", "pending"], name="jobmaster_dependency_job"),
            Index(fields=["parent", "pending"], name="jobmaster_dependency_parent"),
            Index(fields=["id"], condition=Q(pending=True), name="jobmaster_dependency_pending"),
        ]

    def __str__(self) -> str:
        return f"{self.job_id} after {self.parent_id}"
