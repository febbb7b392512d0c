import datetime

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import jobmaster.models.fields
import jobmaster.values.ids
import jobmaster.values.payload


def vacuum_busy_tables_early(apps, schema_editor):
    """By default PostgreSQL waits until a fifth of a table is dead, however much history that is."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE jobmaster_job SET (autovacuum_vacuum_scale_factor = 0.01, "
            "autovacuum_vacuum_threshold = 10000, autovacuum_analyze_scale_factor = 0.02)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Agent",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=jobmaster.values.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("secret_hash", models.CharField(editable=False, max_length=64, unique=True)),
                ("version", models.CharField(max_length=30)),
                ("read_only", models.BooleanField(default=False)),
                ("shares_payloads", models.BooleanField(default=False)),
                ("report", models.JSONField(blank=True, null=True)),
                ("last_heard_at", models.DateTimeField()),
                ("online_until", models.DateTimeField()),
                ("said_goodbye", models.BooleanField(default=False)),
                ("forget_at", models.DateTimeField(db_index=True)),
                ("watched_until", models.DateTimeField()),
            ],
            options={
                "verbose_name": "agent",
                "permissions": [("operate_agent", "Can change the jobs and schedules of agents")],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="AppliedChange",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("answer", models.JSONField()),
                ("keep_until", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                (
                    "mode",
                    models.CharField(
                        choices=[("active", "active"), ("migrating", "migrating"), ("archived", "archived")],
                        default="active",
                        max_length=9,
                    ),
                ),
                (
                    "migrate_to",
                    models.CharField(
                        blank=True, help_text="An active cluster that takes over the work.", max_length=100, null=True
                    ),
                ),
                (
                    "archive_to",
                    models.CharField(
                        blank=True,
                        help_text="An archived cluster that receives what retention removes.",
                        max_length=100,
                        null=True,
                    ),
                ),
                (
                    "transient_threshold",
                    jobmaster.models.fields.DurationField(
                        default=datetime.timedelta(seconds=600),
                        help_text="Jobs due later than this are held. At most 24h.",
                    ),
                ),
                ("default_timeout", jobmaster.models.fields.DurationField(default=datetime.timedelta(seconds=60))),
                ("default_max_retries", models.IntegerField(default=3)),
                ("max_message_bytes", models.IntegerField(default=131072, help_text="-1: no limit.")),
                (
                    "time_zone",
                    models.CharField(blank=True, help_text="Blank: Django's TIME_ZONE.", max_length=64, null=True),
                ),
                (
                    "retention_ttl",
                    jobmaster.models.fields.DurationField(
                        blank=True,
                        help_text="Such as 30d; at least 10m. Blank: keep for ever.",
                        null=True,
                        verbose_name="retention TTL",
                    ),
                ),
                ("disabled_priorities", models.JSONField(blank=True, default=list)),
            ],
            options={
                "verbose_name": "cluster",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Move",
            fields=[
                ("id", models.UUIDField(default=jobmaster.values.ids.new_id, primary_key=True, serialize=False)),
                ("cluster", models.CharField(max_length=100)),
                ("target", models.CharField(max_length=100)),
                ("target_database", models.TextField()),
                ("model_name", models.CharField(max_length=8)),
                ("ids", models.JSONField()),
                ("departed", models.JSONField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PublishedJob",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("canonical_name", models.CharField(max_length=200)),
                ("options", models.JSONField()),
                (
                    "parameters",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Purge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("finished_before", models.DateTimeField()),
                ("statuses", models.JSONField(default=list)),
                ("total", models.BigIntegerField(default=0)),
                ("done", models.BigIntegerField(default=0)),
                ("requested_by", models.CharField(blank=True, max_length=255)),
                ("created_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=jobmaster.values.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("cluster", models.CharField(max_length=100)),
                ("hostname", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("version", models.CharField(max_length=30)),
                ("runs_jobs", models.BooleanField(default=True)),
                ("coordinates", models.BooleanField(default=True)),
                ("cron_enabled", models.BooleanField(default=True)),
                ("lanes", models.JSONField(blank=True, default=dict)),
                ("job_names", models.JSONField(blank=True, default=list)),
                ("started_at", models.DateTimeField()),
                ("heartbeat_at", models.DateTimeField()),
                ("lease_until", models.DateTimeField()),
                ("stop_requested", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "worker",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Declaration",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=200)),
                ("digest", models.CharField(max_length=64)),
                (
                    "fields",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                ("appeared_at", models.DateTimeField()),
                ("declared_until", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "digest"), name="jobmaster_declaration_digest")
                ],
            },
        ),
        migrations.CreateModel(
            name="Lane",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=100)),
                ("paused", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("cluster", "name"), name="jobmaster_lane_name")],
            },
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=275)),
                ("check_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["cluster", "check_at"], name="jobmaster_line_due")],
                "constraints": [models.UniqueConstraint(fields=("cluster", "name"), name="jobmaster_line_name")],
            },
        ),
        migrations.CreateModel(
            name="Problem",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("duty", models.CharField(max_length=50)),
                ("message", models.TextField()),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("cluster", "duty"), name="jobmaster_problem_duty")],
            },
        ),
        migrations.CreateModel(
            name="RateUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("key", models.CharField(max_length=255)),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["cluster", "key", "expires_at"], name="jobmaster_rateuse_key"),
                    models.Index(fields=["expires_at"], name="jobmaster_rateuse_expiry"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=jobmaster.values.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("cluster", models.CharField(blank=True, max_length=100)),
                ("job_name", models.CharField(max_length=200)),
                (
                    "args",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=list,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                (
                    "kwargs",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=dict,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                ("cron", models.CharField(blank=True, max_length=200)),
                ("every", models.CharField(blank=True, max_length=100)),
                ("time_zone", models.CharField(blank=True, max_length=64)),
                ("start_at", models.DateTimeField(blank=True, null=True)),
                ("end_at", models.DateTimeField(blank=True, null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("draft", "draft"),
                            ("active", "active"),
                            ("paused", "paused"),
                            ("retired", "retired"),
                        ],
                        default="active",
                        max_length=7,
                    ),
                ),
                (
                    "misfire",
                    models.CharField(
                        choices=[
                            ("skip", "skip them all"),
                            ("latest", "run the latest"),
                            ("catch_up", "catch up in order"),
                        ],
                        default="latest",
                        max_length=8,
                    ),
                ),
                ("max_catch_up", models.IntegerField(blank=True, null=True)),
                (
                    "overlap",
                    models.CharField(
                        choices=[("skip", "skip"), ("queue", "queue behind it"), ("allow", "allow")],
                        default="skip",
                        max_length=5,
                    ),
                ),
                ("singleton_key", models.CharField(blank=True, max_length=255)),
                ("lane", models.CharField(blank=True, max_length=100)),
                (
                    "priority",
                    jobmaster.models.fields.PriorityField(
                        blank=True,
                        choices=[(1, "very low"), (2, "low"), (3, "medium"), (4, "high"), (5, "critical")],
                        null=True,
                    ),
                ),
                ("timeout", jobmaster.models.fields.DurationField(blank=True, null=True)),
                ("max_retries", models.IntegerField(blank=True, null=True)),
                ("retry_delay", models.JSONField(blank=True, null=True)),
                (
                    "metadata",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=dict,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                ("next_run_at", models.DateTimeField(editable=False, null=True)),
                ("cursor_timing", models.CharField(blank=True, editable=False, max_length=300)),
                ("cursor_zone", models.CharField(blank=True, editable=False, max_length=64)),
                ("last_run_at", models.DateTimeField(editable=False, null=True)),
                ("created_at", models.DateTimeField(editable=False, null=True)),
                ("retired_at", models.DateTimeField(editable=False, null=True)),
                ("quarantine", models.TextField(blank=True, editable=False)),
                ("from_code", models.BooleanField(default=False, editable=False)),
                ("code_digest", models.CharField(blank=True, editable=False, max_length=64)),
                ("moving", models.CharField(blank=True, editable=False, max_length=110)),
            ],
            options={
                "verbose_name": "schedule",
                "indexes": [
                    models.Index(
                        condition=models.Q(("moving", ""), ("next_run_at__isnull", False), ("quarantine", "")),
                        fields=["cluster", "next_run_at"],
                        name="jobmaster_schedule_due",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("moving", ""), ("next_run_at__isnull", True), ("quarantine", ""), ("status", "active")
                        ),
                        fields=["cluster"],
                        name="jobmaster_schedule_untimed",
                    ),
                    models.Index(
                        condition=models.Q(("quarantine", ""), _negated=True),
                        fields=["cluster", "id"],
                        name="jobmaster_schedule_quarantine",
                    ),
                    models.Index(
                        condition=models.Q(("from_code", True)),
                        fields=["cluster", "name"],
                        name="jobmaster_schedule_code",
                    ),
                    models.Index(
                        condition=models.Q(("status", "retired")),
                        fields=["cluster", "retired_at"],
                        name="jobmaster_schedule_retired",
                    ),
                    models.Index(
                        condition=models.Q(("moving", ""), _negated=True),
                        fields=["cluster", "moving"],
                        name="jobmaster_schedule_moving",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("cluster", "name"), name="jobmaster_schedule_name")],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=jobmaster.values.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=200)),
                (
                    "args",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=list,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                (
                    "kwargs",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=dict,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                (
                    "metadata",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        default=dict,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                    ),
                ),
                ("shape", models.BigIntegerField(default=0)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("held", "held"),
                            ("blocked", "blocked"),
                            ("queued", "queued"),
                            ("claimed", "claimed"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("skipped", "skipped"),
                        ],
                        default="queued",
                        max_length=9,
                    ),
                ),
                ("lane", models.CharField(default="default", max_length=100)),
                (
                    "priority",
                    jobmaster.models.fields.PriorityField(
                        choices=[(1, "very low"), (2, "low"), (3, "medium"), (4, "high"), (5, "critical")], default=3
                    ),
                ),
                ("run_after", models.DateTimeField(default=django.utils.timezone.now)),
                ("timeout", jobmaster.models.fields.DurationField(default=60)),
                ("max_retries", models.IntegerField(default=0)),
                ("retry_delay", models.JSONField(blank=True, null=True)),
                ("on_failure", models.CharField(blank=True, max_length=200, null=True)),
                ("attempts", models.BigIntegerField(default=0)),
                ("retries_used", models.IntegerField(default=0)),
                (
                    "result",
                    models.JSONField(
                        blank=True,
                        decoder=jobmaster.values.payload.PayloadDecoder,
                        encoder=jobmaster.values.payload.PayloadEncoder,
                        null=True,
                    ),
                ),
                ("error", models.TextField(blank=True, default="")),
                ("progress", models.JSONField(blank=True, null=True)),
                ("log_lines", models.IntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                ("claim", models.UUIDField(blank=True, null=True)),
                ("worker_id", models.UUIDField(blank=True, null=True)),
                ("slot_held_until", models.DateTimeField(blank=True, null=True)),
                ("recovered", models.BooleanField(default=False)),
                ("cancel_requested", models.BooleanField(default=False)),
                ("unique_key", models.CharField(blank=True, max_length=255, null=True)),
                ("absorbs_duplicates", models.BooleanField(default=False)),
                ("singleton_key", models.CharField(blank=True, max_length=255, null=True)),
                ("concurrency_key", models.CharField(blank=True, max_length=255, null=True)),
                ("concurrency_limit", models.IntegerField(blank=True, null=True)),
                ("rate_key", models.CharField(blank=True, max_length=255, null=True)),
                ("rate_limit", models.IntegerField(blank=True, null=True)),
                ("rate_period", jobmaster.models.fields.DurationField(blank=True, null=True)),
                ("allow_failed_dependencies", models.BooleanField(default=False)),
                ("blocked_on", models.CharField(blank=True, max_length=275, null=True)),
                ("scheduled_for", models.DateTimeField(blank=True, null=True)),
                ("scheduled_zone", models.CharField(blank=True, max_length=64, null=True)),
                ("overlap", models.CharField(blank=True, max_length=5, null=True)),
                (
                    "schedule",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="jobs",
                        to="jobmaster.schedule",
                    ),
                ),
            ],
            options={
                "verbose_name": "job",
                "permissions": [
                    ("view_job_payload", "Can view arguments, results, tracebacks and logs"),
                    ("operate_job", "Can retry, cancel and release jobs"),
                    ("enqueue_job", "Can enqueue jobs and choose what a schedule runs"),
                    ("purge_job", "Can purge jobs and change retention or migration"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=200)),
                ("outcome", models.CharField(max_length=9)),
                ("at", models.DateTimeField()),
                ("span", models.IntegerField(default=0)),
                ("count", models.BigIntegerField()),
                ("run_seconds", models.FloatField(default=0)),
                ("longest_run", models.FloatField(default=0)),
                ("run_histogram", models.JSONField(default=list)),
                ("wait_seconds", models.FloatField(default=0)),
                ("longest_wait", models.FloatField(default=0)),
                ("wait_histogram", models.JSONField(default=list)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["cluster", "span", "at"], name="jobmaster_tally_time")],
            },
        ),
        migrations.CreateModel(
            name="AgentRequest",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=jobmaster.values.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("operation", models.CharField(max_length=30)),
                ("parameters", models.TextField()),
                ("payloads", models.BooleanField(default=False)),
                ("question", models.CharField(blank=True, max_length=64)),
                ("description", models.TextField(blank=True)),
                ("requested_by", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                ("taken_at", models.DateTimeField(blank=True, null=True)),
                ("answered_at", models.DateTimeField(blank=True, null=True)),
                ("code", models.SmallIntegerField(blank=True, null=True)),
                ("answer", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("keep_until", models.DateTimeField(db_index=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="requests",
                        to="jobmaster.agent",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["agent", "question", "created_at"], name="jobmaster_request_asked"),
                    models.Index(
                        condition=models.Q(("answered_at__isnull", True)),
                        fields=["agent", "deadline"],
                        name="jobmaster_request_open",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("attempt", models.BigIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("error", "raised an exception"),
                            ("timeout", "timed out"),
                            ("crashed", "its process died"),
                            ("lost", "its worker vanished"),
                            ("snoozed", "snoozed"),
                            ("cancelled", "cancelled"),
                            ("interrupted", "interrupted"),
                        ],
                        max_length=11,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("traceback", models.TextField(blank=True)),
                ("worker_id", models.UUIDField(blank=True, null=True)),
                ("started_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="failures",
                        to="jobmaster.job",
                    ),
                ),
            ],
            options={
                "verbose_name": "failure",
                "ordering": ["id"],
                "default_permissions": (),
                "indexes": [models.Index(fields=["job", "id"], name="jobmaster_failure_job")],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pending", models.BooleanField(default=True)),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parent_links",
                        to="jobmaster.job",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="dependant_links",
                        to="jobmaster.job",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["job", "pending"], name="jobmaster_dependency_job"),
                    models.Index(fields=["parent", "pending"], name="jobmaster_dependency_parent"),
                    models.Index(
                        condition=models.Q(("pending", True)), fields=["id"], name="jobmaster_dependency_pending"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Log",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("attempt", models.BigIntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("level", models.IntegerField()),
                ("logger", models.CharField(max_length=200)),
                ("message", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="logs",
                        to="jobmaster.job",
                    ),
                ),
            ],
            options={
                "verbose_name": "log",
                "ordering": ["id"],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        condition=models.Q(("job__isnull", False)), fields=["job", "id"], name="jobmaster_log_job"
                    ),
                    models.Index(
                        condition=models.Q(("job__isnull", True)),
                        fields=["cluster", "created_at"],
                        name="jobmaster_log_events",
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "queued")),
                fields=["cluster", "lane", "priority", "run_after", "id"],
                name="jobmaster_job_queued",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "held")), fields=["cluster", "run_after"], name="jobmaster_job_held"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "blocked")),
                fields=["cluster", "blocked_on", "-priority", "run_after", "id"],
                name="jobmaster_job_blocked",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status__in", ["claimed", "running"])),
                fields=["worker_id"],
                name="jobmaster_job_active",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["cluster", "status", "finished_at"],
                name="jobmaster_job_finished",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["name", "finished_at"],
                name="jobmaster_job_name",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("schedule__isnull", False)), fields=["schedule", "id"], name="jobmaster_job_history"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", True), ("overlap__isnull", False)),
                fields=["schedule"],
                name="jobmaster_job_replaceable",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", True), ("singleton_key__isnull", False)),
                fields=["cluster", "singleton_key", "status"],
                name="jobmaster_job_singleton",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("concurrency_key__isnull", False), ("finished_at__isnull", True)),
                fields=["cluster", "concurrency_key", "status"],
                name="jobmaster_job_concurrency",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", True), ("rate_key__isnull", False)),
                fields=["cluster", "rate_key", "status"],
                name="jobmaster_job_rate",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("absorbs_duplicates", True)),
                fields=("cluster", "name", "unique_key"),
                name="jobmaster_job_unique_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("scheduled_for__isnull", False)),
                fields=("schedule", "scheduled_for"),
                name="jobmaster_job_one_per_instant",
            ),
        ),
        migrations.RunPython(vacuum_busy_tables_early, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
