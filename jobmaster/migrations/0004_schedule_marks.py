from django.db import migrations
from django.db.models import Index, Q

INDEXES = [
    Index(
        condition=Q(move_id__isnull=True, next_run_at__isnull=False, quarantine=""),
        fields=["cluster", "next_run_at"],
        name="jobmaster_schedule_due",
    ),
    Index(
        condition=Q(move_id__isnull=True, next_run_at__isnull=True, quarantine="", status="active"),
        fields=["cluster"],
        name="jobmaster_schedule_untimed",
    ),
    Index(condition=Q(move_id__isnull=False), fields=["cluster", "move_id"], name="jobmaster_schedule_moving"),
]


class Migration(migrations.Migration):
    dependencies = [("jobmaster", "0003_state_out_of_text")]

    operations = [
        *(migrations.RemoveIndex("schedule", index.name) for index in INDEXES),
        migrations.RemoveField("schedule", "moving"),
        *(migrations.AddIndex("schedule", index) for index in INDEXES),
    ]
