"""django-celery-beat's tables, as far as they are read.

The package may have been uninstalled already. These models are in a registry of their own, so the project neither sees
nor migrates them.
"""

from django.apps.registry import Apps
from django.db import models

_APPS = Apps()


class _Table(models.Model):
    id = models.AutoField(primary_key=True)

    class Meta:
        abstract = True
        apps = _APPS
        app_label = "django_celery_beat"

    def __str__(self) -> str:
        return f"{self._meta.db_table} {self.pk}"


class CrontabSchedule(_Table):
    minute = models.TextField(default="*")
    hour = models.TextField(default="*")
    day_of_week = models.TextField(default="*")
    day_of_month = models.TextField(default="*")
    month_of_year = models.TextField(default="*")
    timezone = models.TextField(default="UTC")


class IntervalSchedule(_Table):
    every = models.IntegerField()
    period = models.TextField()


class ClockedSchedule(_Table):
    clocked_time = models.DateTimeField()


class PeriodicTask(_Table):
    name = models.TextField()
    task = models.TextField()
    crontab = models.ForeignKey(CrontabSchedule, models.DO_NOTHING, null=True)
    interval = models.ForeignKey(IntervalSchedule, models.DO_NOTHING, null=True)
    clocked = models.ForeignKey(ClockedSchedule, models.DO_NOTHING, null=True)
    solar_id = models.IntegerField(null=True)
    args = models.TextField(default="[]")
    kwargs = models.TextField(default="{}")
    headers = models.TextField(default="{}")
    queue = models.TextField(null=True)
    exchange = models.TextField(null=True)
    routing_key = models.TextField(null=True)
    priority = models.IntegerField(null=True)
    start_time = models.DateTimeField(null=True)
    expires = models.DateTimeField(null=True)
    expire_seconds = models.IntegerField(null=True)
    one_off = models.BooleanField(default=False)
    enabled = models.BooleanField(default=True)
    last_run_at = models.DateTimeField(null=True)
    total_run_count = models.IntegerField(default=0)
    date_changed = models.DateTimeField()
