from django.db import models

from jobmaster import bounds
from jobmaster.models.fields import cluster_field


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
    at = models.DateTimeField()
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
