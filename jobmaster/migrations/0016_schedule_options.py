from django.db import migrations, models

import jobmaster.models.fields


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0015_retry_permission")]

    operations = [
        migrations.AddField("schedule", "match_both_days", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("schedule", "expires", jobmaster.models.fields.DurationField(blank=True, null=True)),
        migrations.AddField("schedule", "tags", models.JSONField(blank=True, null=True)),
    ]
