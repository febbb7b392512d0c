from django.db import migrations, models


def _id():
    return "id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


def _job(related_name, **options):
    return "job", models.ForeignKey("jobmaster.job", models.CASCADE, related_name, db_constraint=False, **options)


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0008_turns")]

    operations = [
        migrations.CreateModel(
            "Tag",
            [_id(), _job("tag_rows", db_index=False), ("text", models.CharField(max_length=255))],
            {
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["text", "job"], name="jobmaster_tag_text"),
                    models.Index(fields=["job"], name="jobmaster_tag_job"),
                ],
            },
        ),
        migrations.CreateModel(
            "IdempotencyKey",
            [
                _id(),
                ("cluster", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=200)),
                ("key", models.CharField(max_length=255)),
                _job("+", db_index=False),
                ("reserved_at", models.DateTimeField(null=True)),
            ],
            {
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["job"], name="jobmaster_idempotency_job"),
                    models.Index(
                        fields=["reserved_at"],
                        condition=models.Q(reserved_at__isnull=False),
                        name="jobmaster_idempotency_unmet",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=["cluster", "name", "key"], name="jobmaster_idempotency_key")
                ],
            },
        ),
        migrations.CreateModel(
            "Reprieve", [_id(), _job("+"), ("expires_at", models.DateTimeField(null=True))], {"default_permissions": ()}
        ),
        migrations.AddField("job", "tag_list", models.JSONField(blank=True, editable=False, null=True)),
        migrations.AddField("job", "idempotency_key", models.CharField(blank=True, max_length=255, null=True)),
        migrations.AddField("job", "expires_at", models.DateTimeField(blank=True, null=True)),
    ]
