from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0006_telemetry")]

    operations = [
        migrations.RemoveConstraint("waitlist", "jobmaster_waitlist_key"),
        migrations.AddField("waitlist", "last_served", models.CharField(default="", max_length=255)),
        migrations.AddField("waitlist", "still_since", models.DateTimeField(null=True)),
        migrations.AddIndex(
            "waitlist", models.Index(fields=["cluster", "kind", "key"], name="jobmaster_waitlist_gate")
        ),
        migrations.AddField("job", "fair_key", models.CharField(blank=True, db_default="", default="", max_length=255)),
        migrations.AddField("job", "turn", models.BigIntegerField(db_default=0, default=0)),
        migrations.AddField("job", "gates_passed", models.SmallIntegerField(db_default=0, default=0)),
    ]
