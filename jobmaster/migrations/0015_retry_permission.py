from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("jobmaster", "0014_forms_and_counts"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="job",
            options={
                "permissions": [
                    ("view_job_payload", "Can view arguments, results, tracebacks and logs"),
                    ("operate_job", "Can retry, cancel and release jobs"),
                    ("retry_job", "Can retry jobs"),
                    ("enqueue_job", "Can enqueue jobs and choose what a schedule runs"),
                    ("purge_job", "Can purge jobs and change retention or migration"),
                ],
                "verbose_name": "job",
            },
        ),
    ]
