from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0005_shared_processes")]

    operations = [
        migrations.AddField("schedule", "monitor", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("job", "telemetry", models.TextField(blank=True, editable=False, null=True)),
    ]
