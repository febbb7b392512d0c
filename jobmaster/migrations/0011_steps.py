import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobmaster", "0010_expiry_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="dependency",
            name="is_join",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="suspended_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("time", "the end of a sleep"),
                    ("signal", "a signal"),
                    ("jobs", "the jobs that it joins"),
                    ("worker", "a worker to resume it"),
                ],
                editable=False,
                max_length=6,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="suspended_step",
            field=models.CharField(blank=True, editable=False, max_length=200, null=True),
        ),
        migrations.AlterField(
            model_name="job",
            name="blocked_on",
            field=models.CharField(
                blank=True,
                choices=[
                    ("dependencies", "its dependencies"),
                    ("singleton", "the job that holds its singleton key"),
                    ("concurrency", "room under its concurrency limit"),
                    ("rate", "its rate limit"),
                    ("move", "its move to another database"),
                    ("signal", "a signal"),
                    ("jobs", "the jobs that it joins"),
                ],
                max_length=275,
                null=True,
            ),
        ),
        migrations.CreateModel(
            name="Signal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                ("value", models.TextField(default="null")),
                ("sent_at", models.DateTimeField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="signals",
                        to="jobmaster.job",
                    ),
                ),
            ],
            options={
                "verbose_name": "signal",
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "name"), name="jobmaster_signal_name")],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("step", "step"),
                            ("atomic_step", "atomic step"),
                            ("sleep", "sleep"),
                            ("receive", "wait for a signal"),
                            ("join", "wait for other jobs"),
                            ("iterate", "iteration"),
                        ],
                        max_length=11,
                    ),
                ),
                ("value", models.TextField(default="null")),
                ("started_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                ("timed_out", models.BooleanField(db_default=False, default=False)),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="jobmaster.job",
                    ),
                ),
            ],
            options={
                "verbose_name": "step",
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "name"), name="jobmaster_step_name")],
            },
        ),
    ]
