"""Names that a project can translate. No table changes."""

import datetime

from django.db import migrations, models

import jobmaster.models.fields
import jobmaster.values.payload


class Migration(migrations.Migration):
    dependencies = [
        ("jobmaster", "0016_schedule_options"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="agent",
            options={
                "default_permissions": ("view",),
                "permissions": [("operate_agent", "Can change the jobs and schedules of agents")],
                "verbose_name": "agent",
                "verbose_name_plural": "agents",
            },
        ),
        migrations.AlterModelOptions(
            name="cluster",
            options={"ordering": ["name"], "verbose_name": "cluster", "verbose_name_plural": "clusters"},
        ),
        migrations.AlterModelOptions(
            name="failure",
            options={
                "default_permissions": (),
                "ordering": ["id"],
                "verbose_name": "failure",
                "verbose_name_plural": "failures",
            },
        ),
        migrations.AlterModelOptions(
            name="job",
            options={
                "permissions": [
                    ("view_job_payload", "Can view arguments, results, tracebacks and logs"),
                    ("operate_job", "Can retry, cancel and release jobs"),
                    ("retry_job", "Can retry jobs"),
                    ("enqueue_job", "Can enqueue jobs and choose what a schedule runs"),
                    ("purge_job", "Can purge jobs and change retention or migration"),
                ],
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
            },
        ),
        migrations.AlterModelOptions(
            name="log",
            options={
                "default_permissions": ("view",),
                "ordering": ["id"],
                "verbose_name": "log",
                "verbose_name_plural": "logs",
            },
        ),
        migrations.AlterModelOptions(
            name="schedule",
            options={"verbose_name": "schedule", "verbose_name_plural": "schedules"},
        ),
        migrations.AlterModelOptions(
            name="signal",
            options={
                "default_permissions": (),
                "ordering": ["id"],
                "verbose_name": "signal",
                "verbose_name_plural": "signals",
            },
        ),
        migrations.AlterModelOptions(
            name="step",
            options={
                "default_permissions": (),
                "ordering": ["id"],
                "verbose_name": "step",
                "verbose_name_plural": "steps",
            },
        ),
        migrations.AlterModelOptions(
            name="worker",
            options={
                "default_permissions": ("view", "change"),
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
            },
        ),
        migrations.AlterField(
            model_name="cluster",
            name="archive_to",
            field=models.CharField(
                blank=True,
                help_text="An archived cluster that receives what retention removes.",
                max_length=100,
                null=True,
                verbose_name="archive to",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="default_max_retries",
            field=models.IntegerField(default=3, verbose_name="default max retries"),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="default_timeout",
            field=jobmaster.models.fields.DurationField(
                default=datetime.timedelta(seconds=60), verbose_name="default timeout"
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="disabled_priorities",
            field=models.JSONField(blank=True, default=list, verbose_name="disabled priorities"),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="max_message_bytes",
            field=models.IntegerField(default=131072, help_text="-1: no limit.", verbose_name="max message bytes"),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="migrate_to",
            field=models.CharField(
                blank=True,
                help_text="An active cluster that takes over the work.",
                max_length=100,
                null=True,
                verbose_name="migrate to",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="mode",
            field=models.CharField(
                choices=[("active", "active"), ("migrating", "migrating"), ("archived", "archived")],
                default="active",
                max_length=9,
                verbose_name="mode",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="name",
            field=models.CharField(max_length=100, primary_key=True, serialize=False, verbose_name="name"),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="time_zone",
            field=models.CharField(
                blank=True, help_text="Blank: Django's TIME_ZONE.", max_length=64, null=True, verbose_name="time zone"
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="transient_threshold",
            field=jobmaster.models.fields.DurationField(
                default=datetime.timedelta(seconds=600),
                help_text="Jobs due later than this are held. At most 24h.",
                verbose_name="transient threshold",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="args",
            field=models.JSONField(
                blank=True,
                decoder=jobmaster.values.payload.PayloadDecoder,
                default=list,
                encoder=jobmaster.values.payload.PayloadEncoder,
                verbose_name="args",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="cluster",
            field=models.CharField(blank=True, max_length=100, verbose_name="cluster"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="cron",
            field=models.CharField(blank=True, max_length=200, verbose_name="cron"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="end_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="end at"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="every",
            field=models.CharField(blank=True, max_length=100, verbose_name="every"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="expires",
            field=jobmaster.models.fields.DurationField(blank=True, null=True, verbose_name="expires"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="job_name",
            field=models.CharField(max_length=200, verbose_name="job name"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="kwargs",
            field=models.JSONField(
                blank=True,
                decoder=jobmaster.values.payload.PayloadDecoder,
                default=dict,
                encoder=jobmaster.values.payload.PayloadEncoder,
                verbose_name="kwargs",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="lane",
            field=models.CharField(blank=True, max_length=100, verbose_name="lane"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="match_both_days",
            field=models.BooleanField(db_default=False, default=False, verbose_name="match both days"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="max_catch_up",
            field=models.IntegerField(blank=True, null=True, verbose_name="max catch up"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="max_retries",
            field=models.IntegerField(blank=True, null=True, verbose_name="max retries"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="metadata",
            field=models.JSONField(
                blank=True,
                decoder=jobmaster.values.payload.PayloadDecoder,
                default=dict,
                encoder=jobmaster.values.payload.PayloadEncoder,
                verbose_name="metadata",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="misfire",
            field=models.CharField(
                choices=[("skip", "skip them all"), ("latest", "run the latest"), ("catch_up", "catch up in order")],
                default="latest",
                max_length=8,
                verbose_name="misfire",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="monitor",
            field=models.BooleanField(db_default=False, default=False, verbose_name="monitor"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="name",
            field=models.CharField(max_length=200, verbose_name="name"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="overlap",
            field=models.CharField(
                choices=[("skip", "skip"), ("queue", "queue behind it"), ("allow", "allow")],
                default="skip",
                max_length=5,
                verbose_name="overlap",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="priority",
            field=jobmaster.models.fields.PriorityField(
                blank=True,
                choices=[(1, "very low"), (2, "low"), (3, "medium"), (4, "high"), (5, "critical")],
                null=True,
                verbose_name="priority",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="retry_delay",
            field=models.JSONField(blank=True, null=True, verbose_name="retry delay"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="singleton_key",
            field=models.CharField(blank=True, max_length=255, verbose_name="singleton key"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="start_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="start at"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="status",
            field=models.CharField(
                choices=[("draft", "draft"), ("active", "active"), ("paused", "paused"), ("retired", "retired")],
                default="active",
                max_length=7,
                verbose_name="status",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="tags",
            field=models.JSONField(blank=True, null=True, verbose_name="tags"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="time_zone",
            field=models.CharField(blank=True, max_length=64, verbose_name="time zone"),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="timeout",
            field=jobmaster.models.fields.DurationField(blank=True, null=True, verbose_name="timeout"),
        ),
    ]
