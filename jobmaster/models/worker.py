from django.db import models
from django.utils.translation import gettext_lazy as _

from jobmaster.ids import new_id
from jobmaster.models.fields import cluster_field


class Worker(models.Model):
    """A process that runs a cluster's jobs, coordinates it, or both. It is live until `lease_until`."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    cluster = cluster_field()
    hostname = models.CharField(max_length=255)
    pid = models.IntegerField()
    version = models.CharField(max_length=30)
    runs_jobs = models.BooleanField(default=True)
    coordinates = models.BooleanField(default=True)
    cron_enabled = models.BooleanField(default=True)
    # Processes by lane. The key "*" stands for each lane not named.
    lanes = models.JSONField(default=dict, blank=True)
    job_names = models.JSONField(default=list, blank=True)
    started_at = models.DateTimeField()
    heartbeat_at = models.DateTimeField()
    lease_until = models.DateTimeField()
    stop_requested = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("worker")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return f"{self.hostname}:{self.pid}"

    def serves(self, lane: str) -> bool:
        return self.runs_jobs and (lane in self.lanes or "*" in self.lanes)

    def stop(self) -> None:
        """Ask the process to shut down as on SIGTERM."""
        from jobmaster.store import workers

        workers.request_stop(self)
