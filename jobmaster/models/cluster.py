from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from jobmaster import bounds
from jobmaster.conf.sections import ClusterSettings
from jobmaster.models.fields import DurationField, cluster_field


class Cluster(models.Model):
    """The settings of a cluster that are edited in the admin. A key in a process's own settings wins over its field."""

    class Mode(models.TextChoices):
        ACTIVE = "active", _("active")
        MIGRATING = "migrating", _("migrating")
        ARCHIVED = "archived", _("archived")

    name = models.CharField(primary_key=True, max_length=bounds.SHORT_NAME_LENGTH)
    mode = models.CharField(max_length=9, choices=Mode, default=Mode.ACTIVE)
    migrate_to = cluster_field(blank=True, null=True, help_text=_("An active cluster that takes over the work."))
    archive_to = cluster_field(
        blank=True, null=True, help_text=_("An archived cluster that receives what retention removes.")
    )
    transient_threshold = DurationField(
        default=ClusterSettings.transient_threshold, help_text=_("Jobs due later than this are held. At most 24h.")
    )
    default_timeout = DurationField(default=ClusterSettings.default_timeout)
    default_max_retries = models.IntegerField(default=ClusterSettings.default_max_retries)
    max_message_bytes = models.IntegerField(default=ClusterSettings.max_message_bytes, help_text=_("-1: no limit."))
    time_zone = models.CharField(max_length=64, blank=True, null=True, help_text=_("Blank: Django's TIME_ZONE."))
    retention_ttl = DurationField(
        _("retention TTL"), blank=True, null=True, help_text=_("Such as 30d; at least 10m. Blank: keep for ever.")
    )
    disabled_priorities = models.JSONField(default=list, blank=True)

    class Meta:
        verbose_name = _("cluster")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        from jobmaster.store import cluster_changes, clusters

        cluster_changes.validate(self)
        super().save(*args, **kwargs)
        clusters.forget()

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        from jobmaster.store import cluster_changes, clusters

        cluster_changes.validate_deletion(self)
        deleted = super().delete(*args, **kwargs)
        clusters.forget()
        return deleted

    def clean(self) -> None:
        from jobmaster.store import cluster_changes

        cluster_changes.validate(self)
