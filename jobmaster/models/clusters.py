from collections.abc import Iterable
from typing import Any

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from jobmaster.conf.sections import ClusterSettings
from jobmaster.exceptions import InvalidTransition
from jobmaster.models.django_internals import forget_results, refuse_slice
from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.fields import DurationField, cluster_field, payload_field
from jobmaster.models.jobs import Job
from jobmaster.models.tracked import Tracked, TrackedQuerySet
from jobmaster.values import bounds
from jobmaster.values.ids import new_id


class ClusterQuerySet(TrackedQuerySet["Cluster"]):
    """Clusters are few, so each write goes row by row, through the rules."""

    def update(self, **kwargs: Any) -> int:
        from jobmaster.store.upkeep import cluster_edits

        refuse_slice(self, "update")
        forget_results(self)
        return cluster_edits.update(self, kwargs)

    def bulk_create(
        self,
        objs: Iterable["Cluster"],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Any = None,
        unique_fields: Any = None,
    ) -> list["Cluster"]:
        from jobmaster.store.upkeep import cluster_edits

        with cluster_edits.taking_turns() as db:
            for row in (objs := list(objs)):
                if not (ignore_conflicts or update_conflicts) or not Cluster.objects.using(db).filter(pk=row.pk):
                    row.save(force_insert=True)
                elif update_conflicts:
                    row.save(update_fields=update_fields)
        return objs

    def delete(self) -> tuple[int, dict[str, int]]:
        from jobmaster.store.upkeep import cluster_edits, cluster_rules

        with cluster_edits.taking_turns():
            cluster_rules.validate_deletion_of_all(list(self.all()))
            return super().delete()

    delete.queryset_only = True  # type: ignore[attr-defined]


class Cluster(Tracked):
    """The settings of a cluster that are edited in the admin. A key in a process's own settings wins over its field."""

    class Mode(models.TextChoices):
        ACTIVE = "active", _("active")
        MIGRATING = "migrating", _("migrating")
        ARCHIVED = "archived", _("archived")

    name = models.CharField(_("name"), primary_key=True, max_length=bounds.SHORT_NAME_LENGTH)
    mode = models.CharField(_("mode"), max_length=9, choices=Mode, default=Mode.ACTIVE)
    migrate_to = cluster_field(
        verbose_name=_("migrate to"), blank=True, null=True, help_text=_("An active cluster that takes over the work.")
    )
    archive_to = cluster_field(
        verbose_name=_("archive to"),
        blank=True,
        null=True,
        help_text=_("An archived cluster that receives what retention removes."),
    )
    transient_threshold = DurationField(
        _("transient threshold"),
        default=ClusterSettings.transient_threshold,
        help_text=_("Jobs due later than this are held. At most 24h."),
    )
    default_timeout = DurationField(_("default timeout"), default=ClusterSettings.default_timeout)
    default_max_retries = models.IntegerField(_("default max retries"), default=ClusterSettings.default_max_retries)
    max_message_bytes = models.IntegerField(
        _("max message bytes"), default=ClusterSettings.max_message_bytes, help_text=_("-1: no limit.")
    )
    time_zone = models.CharField(
        _("time zone"), max_length=64, blank=True, null=True, help_text=_("Blank: Django's TIME_ZONE.")
    )
    retention_ttl = DurationField(
        _("retention TTL"), blank=True, null=True, help_text=_("Such as 30d; at least 10m. Blank: keep for ever.")
    )
    disabled_priorities = models.JSONField(_("disabled priorities"), default=list, blank=True)

    JSON_FIELDS = ("disabled_priorities",)
    objects = ClusterQuerySet.as_manager()

    class Meta:
        verbose_name = _("cluster")
        verbose_name_plural = _("clusters")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, force_insert: Any = False, *args: Any, **kwargs: Any) -> None:
        from jobmaster.store.upkeep import cluster_edits

        if force_insert:
            cluster_edits.create(self)
        else:
            super().save(force_insert, *args, **kwargs)

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        from jobmaster.store.upkeep import cluster_edits

        cluster_edits.save(self, named)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        from jobmaster.store.upkeep import cluster_edits, cluster_rules

        with cluster_edits.taking_turns():
            cluster_rules.validate_deletion(self)
            return super().delete(*args, **kwargs)

    def clean(self) -> None:
        from jobmaster.store.upkeep import cluster_rules

        cluster_rules.validate(self)


class Lane(models.Model):
    """An operator's word on a lane. A lane needs no row to exist."""

    cluster = cluster_field()
    name = models.CharField(max_length=bounds.SHORT_NAME_LENGTH)
    paused = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="jobmaster_lane_name")]

    def __str__(self) -> str:
        return self.name


class WorkerQuerySet(TrackedQuerySet["Worker"]):
    def delete(self) -> tuple[int, dict[str, int]]:
        for worker in self.all():
            worker._refuse_if_busy()
        return super().delete()

    delete.queryset_only = True  # type: ignore[attr-defined]


class Worker(Tracked):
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
    # The cap on its runners over all lanes and clusters.
    max_processes = models.IntegerField(null=True, blank=True)
    # For each lane that has shared jobs, the most jobs that one process runs.
    jobs_per_process = models.JSONField(null=True, blank=True)
    # What holds it up, for health: each a code, a message and perhaps a lane. None quotes a payload.
    troubles = models.JSONField(default=list, blank=True)
    job_names = models.JSONField(default=list, blank=True)
    started_at = DateTimeField()
    heartbeat_at = DateTimeField()
    lease_until = DateTimeField()
    stop_requested = models.BooleanField(default=False)

    READ_ONLY = "Only its process writes a worker's row. Use stop(), or release() on its jobs."
    JSON_FIELDS = ("lanes", "troubles", "job_names")
    objects = WorkerQuerySet.as_manager()

    class Meta:
        verbose_name = _("worker")
        verbose_name_plural = _("workers")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return f"{self.hostname}:{self.pid}"

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        self._refuse_if_busy()
        return super().delete(*args, **kwargs)

    def _refuse_if_busy(self) -> None:
        """Without its row it would be taken for dead, and the jobs that it is running would be run again."""
        from jobmaster.store.db import clock

        db = router.db_for_write(Worker, instance=self)
        is_live = Worker.objects.using(db).filter(pk=self.pk, lease_until__gt=clock.now(db)).exists()
        if is_live and Job.objects.using(db).filter(status__in=Job.ACTIVE, worker_id=self.pk).exists():
            raise InvalidTransition(f"The worker {self} is live and has jobs. Use stop(), or release() on its jobs.")

    def processes_for(self, lane: str) -> int:
        return int(self.lanes.get(lane, self.lanes.get("*", 0)))

    def jobs_in_a_process(self, lane: str) -> int:
        return int((self.jobs_per_process or {}).get(lane, 1))

    def serves(self, lane: str) -> bool:
        return self.runs_jobs and (lane in self.lanes or "*" in self.lanes)

    def stop(self) -> None:
        """Ask the process to shut down as on SIGTERM."""
        from jobmaster.store.cluster import workers

        workers.request_stop(self)
        self.mark_saved(["stop_requested"])


class PublishedJob(models.Model):
    """A definition as a worker last described it, for processes without its code. An alias has a row too."""

    name = models.CharField(primary_key=True, max_length=bounds.NAME_LENGTH)
    canonical_name = models.CharField(max_length=bounds.NAME_LENGTH)
    options = models.JSONField()
    parameters = payload_field()
    # When a live worker last had it.
    seen_at = DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Problem(models.Model):
    """Why a coordinator's duty is failing, kept for health until the duty works again."""

    cluster = cluster_field()
    duty = models.CharField(max_length=50)
    message = TextField()
    seen_at = DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["cluster", "duty"], name="jobmaster_problem_duty")]

    def __str__(self) -> str:
        return f"{self.duty}: {self.message}"


class Purge(models.Model):
    """A purge too large for a request, which coordinators carry out."""

    cluster = cluster_field()
    finished_before = DateTimeField()
    statuses = models.JSONField(default=list)
    total = models.BigIntegerField(default=0)
    done = models.BigIntegerField(default=0)
    requested_by = models.CharField(max_length=255, blank=True)
    created_at = DateTimeField()
    finished_at = DateTimeField(null=True, blank=True)
    # What the operator agreed to: this archive or, if blank, deletion. Null if that was not recorded.
    archive_to = cluster_field(null=True, blank=True)
    # It ended early, because the cluster's archive was no longer that one.
    was_stopped = models.BooleanField(default=False, db_default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"purge of {self.cluster} before {self.finished_before}"


class Move(models.Model):
    """A batch of jobs or schedules on its way to another database. The row is kept at the source until it arrives."""

    id = models.UUIDField(primary_key=True, default=new_id)
    cluster = cluster_field()
    target = cluster_field()
    target_database = TextField()
    model_name = models.CharField(max_length=8)
    ids = models.JSONField()
    # Those of `ids` that were deleted here, and so belong to the target. Null until that is decided, once and for all.
    departed = models.JSONField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{len(self.ids)} {self.model_name}(s) from {self.cluster} to {self.target}"
