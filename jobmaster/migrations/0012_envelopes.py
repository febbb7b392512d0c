from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0011_steps")]

    operations = [
        migrations.AddField("job", "reference", models.CharField(blank=True, max_length=255, null=True)),
        migrations.AddField("job", "envelope", models.TextField(blank=True, editable=False, null=True)),
        migrations.AddField("job", "on_abort", models.CharField(blank=True, editable=False, max_length=200, null=True)),
    ]
