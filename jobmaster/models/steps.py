from typing import Any

from django.db import models
from django.db.models import UniqueConstraint
from django.utils.translation import gettext_lazy as _

from jobmaster.models.clustered import ClusteredQuerySet
from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.history import PartOfAJob
from jobmaster.models.relations import ClusteredKey
from jobmaster.values import bounds, payload


class Step(PartOfAJob):
    """A named part of a job. A later run of the job is given what a finished one has stored."""

    class Kind(models.TextChoices):
        PLAIN = "step", _("step")
        ATOMIC = "atomic_step", _("atomic step")
        SLEEP = "sleep", _("sleep")
        RECEIVE = "receive", _("wait for a signal")
        JOIN = "join", _("wait for other jobs")
        ITERATE = "iterate", _("iteration")

    job = ClusteredKey("jobmaster.Job", models.CASCADE, "steps", db_constraint=False, db_index=False)
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    kind = models.CharField(max_length=11, choices=Kind)
    # JSON as text, because jsonb would reorder a dict's keys between a job's first run and its second.
    value = TextField(default="null")
    started_at = DateTimeField()
    # When a sleep ends, or a wait for a signal times out.
    due_at = DateTimeField(null=True, blank=True)
    finished_at = DateTimeField(null=True, blank=True)
    timed_out = models.BooleanField(default=False, db_default=False)

    CLUSTER_PATH = "job__cluster"
    objects = ClusteredQuerySet["Step"].as_manager()

    class Meta:
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        ordering = ["id"]
        default_permissions = ()
        constraints = [UniqueConstraint(fields=["job", "name"], name="jobmaster_step_name")]

    def __str__(self) -> str:
        return f"{self.name} of {self.job_id}"

    @property
    def result(self) -> Any:
        return payload.loads(self.value)


class Signal(PartOfAJob):
    """What somebody has sent to a job. It is kept whether or not the job has asked for it yet."""

    job = ClusteredKey("jobmaster.Job", models.CASCADE, "signals", db_constraint=False, db_index=False)
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    # JSON text.
    value = TextField(default="null")
    sent_at = DateTimeField()

    CLUSTER_PATH = "job__cluster"
    objects = ClusteredQuerySet["Signal"].as_manager()

    class Meta:
        verbose_name = _("signal")
        verbose_name_plural = _("signals")
        ordering = ["id"]
        default_permissions = ()
        constraints = [UniqueConstraint(fields=["job", "name"], name="jobmaster_signal_name")]

    def __str__(self) -> str:
        return f"{self.name} to {self.job_id}"
