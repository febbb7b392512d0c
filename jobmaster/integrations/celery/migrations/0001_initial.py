import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Chord",
            fields=[
                ("key", models.BinaryField(primary_key=True, serialize=False)),
                ("size", models.IntegerField(null=True)),
                ("added", models.IntegerField(default=0)),
                ("returned", models.IntegerField(default=0)),
                ("is_finished", models.BooleanField(default=False)),
                ("stored_at", models.FloatField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("key", models.BinaryField(primary_key=True, serialize=False)),
                ("value", models.BinaryField()),
                ("is_final", models.BooleanField(default=False)),
                ("is_alias", models.BooleanField(default=False)),
                ("stored_at", models.FloatField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ChordPart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task_id", models.TextField()),
                ("position", models.IntegerField(null=True)),
                ("value", models.BinaryField()),
                (
                    "chord",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="jobmaster_celery.chord",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("chord", "task_id"), name="jobmaster_celery_part_once")
                ],
            },
        ),
    ]
