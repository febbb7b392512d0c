import logging

from django.db import models
from django.db.models import Index, Q
from django.utils.translation import gettext_lazy as _

from jobmaster import bounds
from jobmaster.models.clustered import Clustered, ClusteredQuerySet
from jobmaster.models.fields import cluster_field
from jobmaster.models.relations import ClusteredKey


class Log(Clustered):
    """A line that a job logged or, without a job, an event in a cluster."""

    cluster = cluster_field()
    job = ClusteredKey(
        "jobmaster.Job", models.CASCADE, "logs", null=True, blank=True, db_constraint=False, db_index=False
    )
    attempt = models.BigIntegerField(null=True, blank=True)
    created_at = models.DateTimeField()
    level = models.IntegerField()
    logger = models.CharField(max_length=bounds.NAME_LENGTH)
    message = models.TextField()

    objects = ClusteredQuerySet["Log"].as_manager()

    class Meta:
        verbose_name = _("log")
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
