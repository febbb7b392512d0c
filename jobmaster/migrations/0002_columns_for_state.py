"""New columns. Each has a constant default, so PostgreSQL rewrites no table."""

import datetime

from django.db import migrations, models

import jobmaster.models.fields

ONE_SECOND = datetime.timedelta(seconds=1)
BLOCKED_ON = [
    ("dependencies", "its dependencies"),
    ("singleton", "the job that holds its singleton key"),
    ("concurrency", "room under its concurrency limit"),
    ("rate", "its rate limit"),
    ("move", "its move to another database"),
]


def marks_of_a_move(model_name):
    return [
        migrations.AddField(model_name, "move_id", models.UUIDField(blank=True, editable=False, null=True)),
        migrations.AddField(
            model_name, "is_copy", models.BooleanField(db_default=False, default=False, editable=False)
        ),
    ]


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0001_initial")]

    operations = [
        # Coordinators make the rows anew from the blocked jobs.
        migrations.DeleteModel("Line"),
        migrations.CreateModel(
            "Waitlist",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cluster", models.CharField(max_length=100)),
                ("kind", models.CharField(max_length=11)),
                ("key", models.CharField(max_length=255)),
                ("check_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["cluster", "check_at"], name="jobmaster_waitlist_due")],
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "kind", "key"), name="jobmaster_waitlist_key")
                ],
            },
        ),
        migrations.AddField("publishedjob", "seen_at", models.DateTimeField(null=True)),
        migrations.AddField("worker", "max_processes", models.IntegerField(blank=True, null=True)),
        migrations.AddField("worker", "troubles", models.JSONField(blank=True, default=list)),
        # Only the field is renamed. Its column keeps the name that old web processes insert into.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("job", "shape", "call_form"),
                migrations.AlterField("job", "call_form", models.BigIntegerField(db_column="shape", default=0)),
            ]
        ),
        *marks_of_a_move("schedule"),
        # Last, so that the job table is locked for as short a time as can be.
        *marks_of_a_move("job"),
        migrations.AddField(
            "job", "blocked_key", models.CharField(blank=True, db_default="", default="", max_length=255)
        ),
        migrations.AddField("job", "unfit", models.BooleanField(db_default=False, default=False)),
        migrations.AddField(
            "job", "stop_grace", jobmaster.models.fields.DurationField(db_default=ONE_SECOND, default=ONE_SECOND)
        ),
        migrations.AlterField(
            "job", "blocked_on", models.CharField(blank=True, choices=BLOCKED_ON, max_length=275, null=True)
        ),
    ]
