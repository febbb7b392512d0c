from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobmaster", "0013_reference_index"),
    ]

    operations = [
        migrations.CreateModel(
            name="CountedBatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("count_id", models.UUIDField(db_index=True)),
                ("job_ids", models.BinaryField()),
                ("is_taken", models.BooleanField(default=False)),
                ("tally", models.JSONField(null=True)),
                ("keep_until", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SentForm",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("reply", models.JSONField(null=True)),
                ("keep_until", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="purge",
            name="archive_to",
            field=models.CharField(blank=True, max_length=100, null=True),
        ),
        migrations.AddField(
            model_name="purge",
            name="was_stopped",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
