from datetime import datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from jobmaster import bounds
from jobmaster.ids import new_id


class Agent(models.Model):
    """On a hub: an installation that has dialled in. Every time here is by the clock of the hub's database."""

    class Status(models.TextChoices):
        ONLINE = "online", _("online")
        UNKNOWN = "unknown", _("unknown")
        SHUTDOWN = "shutdown", _("shutdown")

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.CharField(max_length=bounds.SHORT_NAME_LENGTH, unique=True)
    secret_hash = models.CharField(max_length=64, unique=True, editable=False)
    version = models.CharField(max_length=30)
    read_only = models.BooleanField(default=False)
    shares_payloads = models.BooleanField(default=False)
    # Its latest word on its health, clusters and counts.
    report = models.JSONField(null=True, blank=True)
    last_heard_at = models.DateTimeField()
    online_until = models.DateTimeField()
    said_goodbye = models.BooleanField(default=False)
    forget_at = models.DateTimeField(db_index=True)
    # Until then an operator is looking at it, and it is told to poll quickly.
    watched_until = models.DateTimeField()

    class Meta:
        verbose_name = _("agent")
        default_permissions = ("view",)
        permissions = [("operate_agent", "Can change the jobs and schedules of agents")]

    def __str__(self) -> str:
        return self.name

    @property
    def status(self) -> str:
        from jobmaster.store import agents

        return self.status_at(agents.now())

    def status_at(self, now: datetime) -> str:
        if self.said_goodbye:
            return self.Status.SHUTDOWN.value
        return (self.Status.ONLINE if now < self.online_until else self.Status.UNKNOWN).value
