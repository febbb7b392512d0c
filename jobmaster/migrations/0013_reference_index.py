from django.db import migrations, models

from jobmaster.migrations._operations import AddIndexWithoutBlocking


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("jobmaster", "0012_envelopes")]

    operations = [
        AddIndexWithoutBlocking(
            "job",
            models.Index(
                fields=["reference"], condition=models.Q(reference__isnull=False), name="jobmaster_job_reference"
            ),
        )
    ]
