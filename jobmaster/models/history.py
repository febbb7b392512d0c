import logging

from django.db import models
from django.db.models import Index, Q
from django.utils.translation import gettext_lazy as _

from jobmaster.models.clustered import Clustered, ClusteredQuerySet
from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.fields import cluster_field
from jobmaster.models.relations import ClusteredKey
from jobmaster.values import bounds
from jobmaster.values.attempts import Ending


class PartOfAJob(Clustered):
    class Meta:
        abstract = True

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        from jobmaster.store.cluster import lookup

        self._refuse_archived(using)
        if (job_id := getattr(self, "job_id", None)) and (is_new or "job_id" in self.changed_fields()):
            # With no constraint in the database, nothing would ever remove a row that is not beside its job.
            using = lookup.get_job(job_id)._state.db
        super()._store(using, named, is_new=is_new)


class Failure(PartOfAJob):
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
    error = TextField(blank=True)
    traceback = TextField(blank=True)
    worker_id = models.UUIDField(null=True, blank=True)
    started_at = DateTimeField()
    finished_at = DateTimeField()

    CLUSTER_PATH = "job__cluster"
    objects = ClusteredQuerySet["Failure"].as_manager()

    class Meta:
        verbose_name = _("failure")
        verbose_name_plural = _("failures")
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["job", "id"], name="jobmaster_failure_job")]

    def __str__(self) -> str:
        return f"attempt {self.attempt} of {self.job_id}"


class Log(PartOfAJob):
    """A line that a job logged or, without a job, an event in a cluster."""

    cluster = cluster_field()
    job = ClusteredKey(
        "jobmaster.Job", models.CASCADE, "logs", null=True, blank=True, db_constraint=False, db_index=False
    )
    attempt = models.BigIntegerField(null=True, blank=True)
    created_at = DateTimeField()
    level = models.IntegerField()
    logger = models.CharField(max_length=bounds.NAME_LENGTH)
    message = TextField()

    objects = ClusteredQuerySet["Log"].as_manager()

    class Meta:
        verbose_name = _("log")
        verbose_name_plural = _("logs")
        ordering = ["id"]
        default_permissions = ("view",)
        indexes = [
            Index(fields=["job", "id"], condition=Q(job__isnull=False), name="jobmaster_log_job"),
            Index(fields=["cluster", "created_at"], condition=Q(job__isnull=True), name="jobmaster_log_events"),
        ]

    def __str__(self) -> str:
        return f"{self.level_name} from {self.logger}"

    @property
    def level_name(self) -> str:
        return logging.getLevelName(self.level)


class Tally(models.Model):
    """Counts and times of jobs that ended alike, so that charts and metrics never read the job table.

    Rows are only appended as jobs end, which makes no row hot; the coordinator folds them into longer spans.
    """

    # Upper bounds in seconds. A histogram has a count for each, and one more for what is longer.
    HISTOGRAM_BOUNDS = (0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800)

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    # A finished status, or "retried" for a failed attempt that is not the last.
    outcome = models.CharField(max_length=9)
    at = DateTimeField()
    # Seconds covered from `at`; 0 until the row is folded.
    span = models.IntegerField(default=0)
    count = models.BigIntegerField()
    # The rest covers only the jobs that ran.
    run_seconds = models.FloatField(default=0)
    longest_run = models.FloatField(default=0)
    run_histogram = models.JSONField(default=list)
    wait_seconds = models.FloatField(default=0)
    longest_wait = models.FloatField(default=0)
    wait_histogram = models.JSONField(default=list)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["cluster", "span", "at"], name="jobmaster_tally_time")]

    def __str__(self) -> str:
        return f"{self.count} {self.name} {self.outcome}"
