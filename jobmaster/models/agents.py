from datetime import datetime
from http import HTTPStatus

from django.db import models
from django.db.models import Index, Q
from django.utils.translation import gettext_lazy as _

from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.tracked import Tracked, TrackedQuerySet
from jobmaster.values import bounds
from jobmaster.values.ids import new_id


class Agent(Tracked):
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
    last_heard_at = DateTimeField()
    online_until = DateTimeField()
    said_goodbye = models.BooleanField(default=False)
    forget_at = DateTimeField(db_index=True)
    # Until then an operator is looking at it, and it is told to poll quickly.
    watched_until = DateTimeField()

    READ_ONLY = "Only the agent itself reports on it. Use delete() to make it register anew."
    JSON_FIELDS = ("report",)
    objects = TrackedQuerySet["Agent"].as_manager()

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        default_permissions = ("view",)
        permissions = [("operate_agent", "Can change the jobs and schedules of agents")]

    def __str__(self) -> str:
        return self.name

    @property
    def status(self) -> str:
        from jobmaster.store.agents import registrations

        return self.status_at(registrations.now())

    def status_at(self, now: datetime) -> str:
        if self.said_goodbye:
            return self.Status.SHUTDOWN.value
        return (self.Status.ONLINE if now < self.online_until else self.Status.UNKNOWN).value


class AgentRequest(models.Model):
    """On a hub: something asked of an agent. It times out by the clock alone, with no write."""

    class Outcome(models.TextChoices):
        PENDING = "pending", _("pending")
        DONE = "done", _("done")
        REFUSED = "refused", _("refused")
        TIMED_OUT = "timed_out", _("timed out")
        UNKNOWN = "unknown", _("outcome unknown")

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    agent = models.ForeignKey("jobmaster.Agent", models.CASCADE, "requests", db_index=False)
    operation = models.CharField(max_length=30)
    # JSON. Emptied once it is answered, since an enqueue's arguments may be secret.
    parameters = TextField()
    payloads = models.BooleanField(default=False)
    # Equal for reads that ask the same, so that they can share an answer. Blank for a change.
    question = models.CharField(max_length=64, blank=True)
    description = TextField(blank=True)
    requested_by = models.CharField(max_length=255)
    created_at = DateTimeField()
    deadline = DateTimeField()
    taken_at = DateTimeField(null=True, blank=True)
    answered_at = DateTimeField(null=True, blank=True)
    code = models.SmallIntegerField(null=True, blank=True)
    # JSON, as text because jsonb would reorder it.
    answer = TextField(blank=True)
    reason = TextField(blank=True)
    keep_until = DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        indexes = [
            Index(fields=["agent", "question", "created_at"], name="jobmaster_request_asked"),
            Index(fields=["agent", "deadline"], condition=Q(answered_at__isnull=True), name="jobmaster_request_open"),
        ]

    def __str__(self) -> str:
        return f"{self.operation} {self.id}"

    @property
    def is_change(self) -> bool:
        return not self.question

    def outcome_at(self, now: datetime) -> Outcome:
        if self.code is None:
            if now < self.deadline:
                return self.Outcome.PENDING
            return self.Outcome.UNKNOWN if self.is_change and self.taken_at else self.Outcome.TIMED_OUT
        if self.code == HTTPStatus.OK:
            return self.Outcome.DONE
        if self.code == HTTPStatus.REQUEST_TIMEOUT:
            return self.Outcome.TIMED_OUT
        is_in_doubt = self.is_change and self.code >= HTTPStatus.INTERNAL_SERVER_ERROR
        return self.Outcome.UNKNOWN if is_in_doubt else self.Outcome.REFUSED


class AppliedChange(models.Model):
    """At an agent: a change that a hub asked for. It commits with the change, so that none is made twice."""

    id = models.UUIDField(primary_key=True, editable=False)
    answer = models.JSONField()
    keep_until = DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"change {self.id}"
