from django.db import migrations, models

from jobmaster.migrations._operations import AddIndexWithoutBlocking


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("jobmaster", "0009_tags_and_keys")]

    operations = [
        AddIndexWithoutBlocking(
            "job",
            models.Index(
                fields=["cluster", "expires_at"],
                condition=models.Q(expires_at__isnull=False, finished_at__isnull=True, started_at__isnull=True),
                name="jobmaster_job_expiring",
            ),
        )
    ]
