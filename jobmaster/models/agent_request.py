from datetime import datetime
from http import HTTPStatus

from django.db import models
from django.db.models import Index, Q
from django.utils.translation import gettext_lazy as _

from jobmaster.ids import new_id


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
    parameters = models.TextField()
    payloads = models.BooleanField(default=False)
    # Equal for reads that ask the same, so that they can share an answer. Blank for a change.
    question = models.CharField(max_length=64, blank=True)
    description = models.TextField(blank=True)
    requested_by = models.CharField(max_length=255)
    created_at = models.DateTimeField()
    deadline = models.DateTimeField()
    taken_at = models.DateTimeField(null=True, blank=True)
    answered_at = models.DateTimeField(null=True, blank=True)
    code = models.SmallIntegerField(null=True, blank=True)
    # JSON, as text because jsonb would reorder it.
    answer = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    keep_until = models.DateTimeField(db_index=True)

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
