from django.db import models
from django.utils.translation import gettext_lazy as _

from jobmaster.attempts import Ending
from jobmaster.models.clustered import Clustered, ClusteredQuerySet
from jobmaster.models.relations import ClusteredKey


class Failure(Clustered):
    """An attempt that did not succeed."""

    class Kind(models.TextChoices):
        ERROR = Ending.ERROR, _("raised an exception")
        TIMEOUT = Ending.TIMEOUT, _("timed out")
        CRASHED = Ending.CRASHED, _("its process died")
        LOST = Ending.LOST, _("its worker vanished")
        SNOOZED = Ending.SNOOZED, _("snoozed")
        CANCELLED = Ending.CANCELLED, _("cancelled")
        INTERRUPTED = Ending.INTERRUPTED, _("interrupted")

    job = ClusteredKey("jobmaster.Job", models.CASCADE, "failures", db_constraint=False, db_index=False)
    attempt = models.BigIntegerField()
    kind = models.CharField(max_length=11, choices=Kind)
    error = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    worker_id = models.UUIDField(null=True, blank=True)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField()

    CLUSTER_PATH = "job__cluster"
    objects = ClusteredQuerySet["Failure"].as_manager()

    class Meta:
        verbose_name = _("failure")
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["job", "id"], name="jobmaster_failure_job")]

    def __str__(self) -> str:
        return f"attempt {self.attempt} of {self.job_id}"
