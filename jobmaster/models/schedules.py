from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Index, Q
from django.utils.translation import gettext_lazy as _

from jobmaster.models.clustered import ClusteredQuerySet, Movable
from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.fields import DurationField, PriorityField, cluster_field, payload_field
from jobmaster.models.tracked import Values
from jobmaster.values import bounds
from jobmaster.values.ids import new_id
from jobmaster.values.priority import Priority

if TYPE_CHECKING:
    from jobmaster.models.jobs import Job


class ScheduleQuerySet(ClusteredQuerySet["Schedule"]):
    def _check_new(self, rows: list["Schedule"], db: str, overwritten: list[str]) -> None:
        from jobmaster.store.schedules import edits

        for schedule in rows:
            edits.check_new(schedule, db)
        for schedule in rows if overwritten else ():
            namesake = Q(cluster=schedule.cluster, name=schedule.name) | Q(pk=schedule.pk)
            edits.check_fields(Schedule.objects.using(db).filter(namesake), overwritten)

    def _update_rows(self, values: Values) -> int:
        from jobmaster.store.schedules import edits

        with edits.held_still(self), edits.encrypting(self, Schedule.attnames(values)):
            edits.check_fields(self, Schedule.attnames(values))
            count = super()._update_rows(values)
            if "status" in values:
                edits.date_retirements(self.db)
        return count

    def _delete_rows(self) -> tuple[int, dict[str, int]]:
        from jobmaster.store.schedules import edits

        with edits.held_still(self):
            return super()._delete_rows()


class Schedule(Movable):
    class Status(models.TextChoices):
        DRAFT = "draft", _("draft")
        ACTIVE = "active", _("active")
        PAUSED = "paused", _("paused")
        RETIRED = "retired", _("retired")

    class Misfire(models.TextChoices):
        SKIP = "skip", _("skip them all")
        LATEST = "latest", _("run the latest")
        CATCH_UP = "catch_up", _("catch up in order")

    class Overlap(models.TextChoices):
        SKIP = "skip", _("skip")
        QUEUE = "queue", _("queue behind it")
        ALLOW = "allow", _("allow")

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.CharField(_("name"), max_length=bounds.NAME_LENGTH)
    cluster = cluster_field(verbose_name=_("cluster"), blank=True)
    job_name = models.CharField(_("job name"), max_length=bounds.NAME_LENGTH)
    args = payload_field(verbose_name=_("args"), default=list)
    kwargs = payload_field(verbose_name=_("kwargs"), default=dict)

    cron = models.CharField(_("cron"), max_length=200, blank=True)
    match_both_days = models.BooleanField(_("match both days"), default=False, db_default=False)
    every = models.CharField(_("every"), max_length=100, blank=True)
    time_zone = models.CharField(_("time zone"), max_length=64, blank=True)
    start_at = DateTimeField(_("start at"), null=True, blank=True)
    end_at = DateTimeField(_("end at"), null=True, blank=True)

    status = models.CharField(_("status"), max_length=7, choices=Status, default=Status.ACTIVE)
    misfire = models.CharField(_("misfire"), max_length=8, choices=Misfire, default=Misfire.LATEST)
    max_catch_up = models.IntegerField(_("max catch up"), null=True, blank=True)
    overlap = models.CharField(_("overlap"), max_length=5, choices=Overlap, default=Overlap.SKIP)
    singleton_key = models.CharField(_("singleton key"), max_length=bounds.KEY_LENGTH, blank=True)

    lane = models.CharField(_("lane"), max_length=bounds.SHORT_NAME_LENGTH, blank=True)
    priority = PriorityField(_("priority"), choices=Priority, null=True, blank=True)
    timeout = DurationField(_("timeout"), null=True, blank=True)
    max_retries = models.IntegerField(_("max retries"), null=True, blank=True)
    retry_delay = models.JSONField(_("retry delay"), null=True, blank=True)
    expires = DurationField(_("expires"), null=True, blank=True)
    tags = models.JSONField(_("tags"), null=True, blank=True)
    metadata = payload_field(verbose_name=_("metadata"), default=dict)
    monitor = models.BooleanField(_("monitor"), default=False, db_default=False)

    # The rest belongs to the store. The cursor is the first instant not yet dealt with.
    next_run_at = DateTimeField(null=True, editable=False)
    # The timing and the zone that the cursor was worked out for, so that a change is noticed however it was made.
    cursor_timing = models.CharField(max_length=300, blank=True, editable=False)
    cursor_zone = models.CharField(max_length=64, blank=True, editable=False)
    last_run_at = DateTimeField(null=True, editable=False)
    created_at = DateTimeField(null=True, editable=False)
    retired_at = DateTimeField(null=True, editable=False)
    # Why an active schedule cannot fire. It is tried again now and then.
    quarantine = TextField(blank=True, editable=False)
    from_code = models.BooleanField(default=False, editable=False)
    code_digest = models.CharField(max_length=64, blank=True, editable=False)

    JSON_FIELDS = ("args", "kwargs", "metadata", "retry_delay", "tags")
    objects = ScheduleQuerySet.as_manager()

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="jobmaster_schedule_name")]
        indexes = [
            Index(
                fields=["cluster", "next_run_at"],
                condition=Q(next_run_at__isnull=False, quarantine="", move_id__isnull=True),
                name="jobmaster_schedule_due",
            ),
            Index(
                fields=["cluster"],
                condition=Q(status="active", next_run_at__isnull=True, quarantine="", move_id__isnull=True),
                name="jobmaster_schedule_untimed",
            ),
            Index(fields=["cluster", "id"], condition=~Q(quarantine=""), name="jobmaster_schedule_quarantine"),
            Index(fields=["cluster", "name"], condition=Q(from_code=True), name="jobmaster_schedule_code"),
            Index(fields=["cluster", "retired_at"], condition=Q(status="retired"), name="jobmaster_schedule_retired"),
            Index(fields=["cluster", "move_id"], condition=Q(move_id__isnull=False), name="jobmaster_schedule_moving"),
        ]

    def __str__(self) -> str:
        return self.name

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        """Validate, and write to the cluster's database, whatever `using` says."""
        from jobmaster.store.schedules import saving

        if is_new:
            saving.create(self)
        else:
            saving.save(self, named)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        """From wherever it is now."""
        from jobmaster.store.cluster import lookup
        from jobmaster.store.schedules import edits

        db = (lookup.find_schedule(self.pk) or self)._state.db or using
        with edits.held_still(Schedule.objects.using(db).filter(pk=self.pk)):
            return super().delete(using=db)

    def clean(self) -> None:
        from jobmaster.store.schedules import checking

        if faults := checking.faults(self):
            raise ValidationError(dict(faults))

    def pause(self) -> None:
        from jobmaster.store.schedules import saving

        saving.change_status(self, self.Status.PAUSED)

    def resume(self) -> None:
        """Activate a paused schedule or a draft, from now."""
        from jobmaster.store.schedules import saving

        saving.change_status(self, self.Status.ACTIVE)

    def retire(self) -> None:
        from jobmaster.store.schedules import saving

        saving.change_status(self, self.Status.RETIRED)

    def trigger(self) -> "Job":
        """Run it once now, outside its timing."""
        from jobmaster.store.schedules import manual_runs

        return manual_runs.trigger(self)

    def backfill(self, start: datetime, end: datetime) -> list["Job"]:
        """Run each past instant from `start` to `end`, both included, that has no job yet."""
        from jobmaster.store.schedules import manual_runs

        return manual_runs.backfill(self, start, end)

    def upcoming(self, count: int = 5, after: datetime | None = None) -> list[datetime]:
        """The next instants of its timing, in UTC."""
        from jobmaster.store.schedules import timings

        return timings.upcoming(self, count, after)

    def describe(self) -> str:
        """Its timing in plain English."""
        from jobmaster.store.schedules import timings

        return timings.describe(self)


class Declaration(models.Model):
    """One version of a code schedule, kept while some live process declares it."""

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    digest = models.CharField(max_length=64)
    fields = payload_field()
    appeared_at = DateTimeField()
    declared_until = DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "digest"], name="jobmaster_declaration_digest")]

    def __str__(self) -> str:
        return self.name
