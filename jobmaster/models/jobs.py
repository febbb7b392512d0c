from typing import Any, Self

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.db import models, router
from django.db.models import Index, Q, UniqueConstraint
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from jobmaster.api.frames import hiding_arguments
from jobmaster.exceptions import JobMasterError
from jobmaster.models.clustered import Movable
from jobmaster.models.exact_fields import DateTimeField, TextField
from jobmaster.models.fields import DurationField, PriorityField, cluster_field, key_field, payload_field
from jobmaster.models.job_queryset import JobQuerySet
from jobmaster.models.relations import ScheduleKey
from jobmaster.values import bounds
from jobmaster.values.durations import Duration
from jobmaster.values.ids import new_id
from jobmaster.values.options import STOP_GRACE
from jobmaster.values.priority import Priority
from jobmaster.values.turns import OTHER_KIND


def _key_index(kind: str) -> Index:
    unfinished = Q(**{f"{kind}_key__isnull": False}, finished_at__isnull=True)
    fields = ["cluster", f"{kind}_key", "status", "gates_passed"]
    fields += ["blocked_on", f"{OTHER_KIND[kind]}_key"] if kind in OTHER_KIND else []
    return Index(fields=fields, condition=unfinished, name=f"jobmaster_job_{kind}_use")


class Job(Movable):
    class Status(models.TextChoices):
        HELD = "held", _("held")
        BLOCKED = "blocked", _("blocked")
        QUEUED = "queued", _("queued")
        CLAIMED = "claimed", _("claimed")
        RUNNING = "running", _("running")
        SUCCEEDED = "succeeded", _("succeeded")
        FAILED = "failed", _("failed")
        CANCELLED = "cancelled", _("cancelled")
        SKIPPED = "skipped", _("skipped")

    class BlockedOn(models.TextChoices):
        DEPENDENCIES = "dependencies", _("its dependencies")
        SINGLETON = "singleton", _("the job that holds its singleton key")
        CONCURRENCY = "concurrency", _("room under its concurrency limit")
        RATE = "rate", _("its rate limit")
        MOVE = "move", _("its move to another database")
        SIGNAL = "signal", _("a signal")
        JOBS = "jobs", _("the jobs that it joins")

    class SuspendedFor(models.TextChoices):
        TIME = "time", _("the end of a sleep")
        SIGNAL = "signal", _("a signal")
        JOBS = "jobs", _("the jobs that it joins")
        WORKER = "worker", _("a worker to resume it")

    WAITING = (Status.HELD, Status.BLOCKED, Status.QUEUED)
    ACTIVE = (Status.CLAIMED, Status.RUNNING)
    FINISHED = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED, Status.SKIPPED)

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    cluster = cluster_field()
    name = models.CharField(max_length=bounds.NAME_LENGTH)
    args = payload_field(default=list)
    kwargs = payload_field(default=dict)
    metadata = payload_field(default=dict)
    # Equal for calls that bind alike, so that a worker can leave alone those that do not fit its code.
    call_form = models.BigIntegerField(default=0, db_column="shape")
    # Its arguments have fitted no worker that has tried it.
    unfit = models.BooleanField(default=False, db_default=False)

    status = models.CharField(max_length=9, choices=Status, default=Status.QUEUED)
    lane = models.CharField(max_length=bounds.SHORT_NAME_LENGTH, default="default")
    priority = PriorityField(choices=Priority, default=Priority.MEDIUM)
    run_after = DateTimeField(default=timezone.now)
    timeout = DurationField(default=60)
    stop_grace = DurationField(default=STOP_GRACE, db_default=STOP_GRACE)
    max_retries = models.IntegerField(default=0)
    retry_delay = models.JSONField(null=True, blank=True)
    on_failure = models.CharField(max_length=bounds.NAME_LENGTH, null=True, blank=True)

    attempts = models.BigIntegerField(default=0)
    retries_used = models.IntegerField(default=0)
    result = payload_field(null=True)
    error = TextField(blank=True, default="")
    progress = models.JSONField(null=True, blank=True)
    log_lines = models.IntegerField(default=0)
    created_at = DateTimeField(default=timezone.now)
    # Of its latest run or, from a hand-over until the next run, the time of the hand-over.
    started_at = DateTimeField(null=True, blank=True)
    # Set exactly when the status is one of FINISHED.
    finished_at = DateTimeField(null=True, blank=True)

    # The fencing token: new for each claim, and set exactly when the status is one of ACTIVE.
    claim = models.UUIDField(null=True, blank=True)
    # The worker that holds the claim, or held the last one.
    worker_id = models.UUIDField(null=True, blank=True)
    # Until then a job with a slot may still be running, even if its worker has vanished.
    slot_held_until = DateTimeField(null=True, blank=True)
    recovered = models.BooleanField(default=False)
    # A shared job that may have brought its process down gets one to itself.
    runs_alone = models.BooleanField(default=False, db_default=False)
    cancel_requested = models.BooleanField(default=False)

    unique_key = key_field()
    # True from enqueueing with a unique key until the first start.
    absorbs_duplicates = models.BooleanField(default=False)
    singleton_key = key_field()
    concurrency_key = key_field()
    concurrency_limit = models.IntegerField(null=True, blank=True)
    rate_key = key_field()
    rate_limit = models.IntegerField(null=True, blank=True)
    rate_period = DurationField(null=True, blank=True)
    fair_key = models.CharField(max_length=bounds.KEY_LENGTH, blank=True, default="", db_default="")
    # Equal for jobs that take their turns together, and 0 for those with no key.
    turn = models.BigIntegerField(default=0, db_default=0)
    # How many of the three kinds of limit have let it through their waitlists.
    gates_passed = models.SmallIntegerField(default=0, db_default=0)
    allow_failed_dependencies = models.BooleanField(default=False)
    # Set exactly when the status is BLOCKED, with the key if it is a limit. Narrowing it would rewrite the table.
    blocked_on = models.CharField(max_length=275, choices=BlockedOn, null=True, blank=True)
    blocked_key = models.CharField(max_length=bounds.KEY_LENGTH, blank=True, default="", db_default="")

    schedule = ScheduleKey(
        "jobmaster.Schedule", models.SET_NULL, "jobs", null=True, blank=True, db_constraint=False, db_index=False
    )
    scheduled_for = DateTimeField(null=True, blank=True)
    scheduled_zone = models.CharField(max_length=64, null=True, blank=True)
    # The schedule's policy, on an occurrence that may be skipped or superseded.
    overlap = models.CharField(max_length=5, null=True, blank=True)
    # JSON text: the enqueuer's trace, or what an occurrence needs for its check-ins.
    telemetry = models.TextField(null=True, blank=True, editable=False)
    # Each has a `Tag` row too.
    tag_list = models.JSONField(null=True, blank=True, editable=False)
    idempotency_key = key_field()
    # It is skipped unless its first start is before then.
    expires_at = DateTimeField(null=True, blank=True)
    # Set from a suspension until the next run has ended. A success may leave them as they are.
    suspended_for = models.CharField(max_length=6, choices=SuspendedFor, null=True, blank=True, editable=False)
    suspended_step = models.CharField(max_length=bounds.NAME_LENGTH, null=True, blank=True, editable=False)

    # For a job that carries another library's message: its id there, and the message. No page shows the message.
    reference = key_field()
    envelope = models.TextField(null=True, blank=True, editable=False)
    # The job that is told if this one ends and its own code has not had the last word.
    on_abort = models.CharField(max_length=bounds.NAME_LENGTH, null=True, blank=True, editable=False)

    JSON_FIELDS = ("args", "kwargs", "metadata", "retry_delay", "result", "progress", "tag_list")
    objects = JobQuerySet.as_manager()

    class Meta:
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        permissions = [
            ("view_job_payload", "Can view arguments, results, tracebacks and logs"),
            ("operate_job", "Can retry, cancel and release jobs"),
            ("retry_job", "Can retry jobs"),
            ("enqueue_job", "Can enqueue jobs and choose what a schedule runs"),
            ("purge_job", "Can purge jobs and change retention or migration"),
        ]
        # All partial: a plain job is written to the primary key and one other index, until it finishes.
        indexes = [
            Index(
                fields=["cluster", "lane", "priority", "turn", "run_after", "id"],
                condition=Q(status="queued"),
                name="jobmaster_job_turns",
            ),
            Index(
                fields=["cluster", "lane", "priority", "run_after"],
                condition=Q(status="queued", turn__gt=0),
                name="jobmaster_job_keyed",
            ),
            Index(fields=["cluster", "run_after"], condition=Q(status="held"), name="jobmaster_job_held"),
            Index(
                fields=["cluster", "blocked_on", "blocked_key", "-priority", "fair_key", "run_after", "id"],
                condition=Q(status="blocked"),
                name="jobmaster_job_waiting",
            ),
            Index(fields=["worker_id"], condition=Q(status__in=["claimed", "running"]), name="jobmaster_job_active"),
            Index(
                fields=["cluster", "status", "finished_at"],
                condition=Q(finished_at__isnull=False),
                name="jobmaster_job_finished",
            ),
            Index(fields=["name", "finished_at"], condition=Q(finished_at__isnull=False), name="jobmaster_job_name"),
            Index(fields=["schedule", "id"], condition=Q(schedule__isnull=False), name="jobmaster_job_history"),
            Index(
                fields=["schedule"],
                condition=Q(overlap__isnull=False, finished_at__isnull=True),
                name="jobmaster_job_replaceable",
            ),
            Index(
                fields=["cluster", "expires_at"],
                condition=Q(expires_at__isnull=False, finished_at__isnull=True, started_at__isnull=True),
                name="jobmaster_job_expiring",
            ),
            Index(fields=["reference"], condition=Q(reference__isnull=False), name="jobmaster_job_reference"),
            _key_index("singleton"),
            _key_index("concurrency"),
            _key_index("rate"),
        ]
        constraints = [
            UniqueConstraint(
                fields=["cluster", "name", "unique_key"],
                condition=Q(absorbs_duplicates=True),
                name="jobmaster_job_unique_key",
            ),
            UniqueConstraint(
                fields=["schedule", "scheduled_for"],
                condition=Q(scheduled_for__isnull=False),
                name="jobmaster_job_one_per_instant",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"

    def _store(self, using: str | None, named: list[str] | None, *, is_new: bool) -> None:
        from jobmaster.store.jobs import edits

        self._refuse_archived(using)
        if is_new:
            edits.create(self)
        else:
            edits.save(self, named)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        from jobmaster.store.jobs import deleting

        return deleting.delete_one(self, using or router.db_for_write(Job, instance=self))

    def clean(self) -> None:
        from jobmaster.store.jobs import edits

        try:
            edits.validate(self)
        except JobMasterError as error:
            raise ValidationError(str(error)) from None

    @property
    def is_finished(self) -> bool:
        return self.status in self.FINISHED

    @property
    def tags(self) -> list[str]:
        return list(self.tag_list or ())

    def wait_finished(self, timeout: Duration) -> Self:
        """Return this job, brought up to date, once it has finished in any way. Or else raise `TimeoutError`."""
        from jobmaster.store.jobs import watching

        watching.wait(self, timeout)
        return self

    async def await_finished(self, timeout: Duration) -> Self:
        from jobmaster.store.jobs import watching

        await watching.wait_async(self, timeout)
        return self

    def retry(self, *, from_start: bool = False) -> None:
        """Revive a failed, cancelled or skipped job, with a fresh retry budget. `from_start` drops its steps."""
        from jobmaster.store.jobs import operations

        (operations.RESTART if from_start else operations.RETRY).apply_to(self)

    @hiding_arguments
    def signal(self, name: str, value: Any = None) -> bool:
        """Send what `context.receive(name)` waits for, in the caller's transaction. Returns whether it counted."""
        from jobmaster.store.steps import signals

        return signals.send(self.pk, name, value)

    @hiding_arguments
    async def asignal(self, name: str, value: Any = None) -> bool:
        return await sync_to_async(lambda: self.signal(name, value))()

    def cancel(self) -> None:
        """Cancel a waiting job at once; a running one is stopped by its worker, and is cancelled then."""
        from jobmaster.store.jobs import operations

        operations.CANCEL.apply_to(self)

    def run_now(self) -> None:
        """Make a job that waits for its time due at once."""
        from jobmaster.store.jobs import operations

        operations.RUN_NOW.apply_to(self)

    def release(self) -> None:
        """End the claim of a worker that is known to be dead, and so free the job's slot."""
        from jobmaster.store.jobs import operations

        operations.RELEASE.apply_to(self)
