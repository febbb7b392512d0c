"""Making history, and seeing where rows are."""

import copy
from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from jobmaster.coordinator.loop import run_once
from jobmaster.models import Failure, Job, Log, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from tests.lab.jobs import mark, nothing

DATABASES = ["default", "other"]
both_databases = pytest.mark.django_db(transaction=True, databases=DATABASES)
DAY = timedelta(days=1)


def coordinate(name="default"):
    assert run_once(clusters.get(name)) == []


def finish(ids, status="succeeded", age=DAY):
    table(Job, "default").filter(pk__in=ids).update(status=status, finished_at=timezone.now() - age, blocked_on=None)
    return ids


def old_jobs(count=1, status="succeeded", age=DAY):
    return finish(nothing.enqueue_many([()] * count), status, age)


def add_history(ids):
    now = timezone.now()
    Failure.objects.bulk_create(
        Failure(job_id=pk, attempt=1, kind="error", error="boom", started_at=now, finished_at=now) for pk in ids
    )
    Log.objects.bulk_create(
        Log(job_id=pk, cluster="default", created_at=now, level=20, logger="lab", message=text)
        for pk in ids
        for text in ("first", "second")
    )
    return ids


def hourly(name="hourly", **fields):
    return Schedule.objects.create(name=name, job_name=mark.name, every="1h", **fields)


def retired(name="retired"):
    schedule = hourly(name)
    schedule.retire()
    Schedule.objects.filter(pk=schedule.pk).update(retired_at=timezone.now() - DAY)
    return schedule


def rows_of(pk):
    """The cluster and status of each row that has the id, in any database."""
    return [row for db in DATABASES for row in table(Job, db).filter(pk=pk).values_list("cluster", "status")]


def total(model):
    return sum(table(model, db).count() for db in DATABASES)


def with_other_at(port):
    """DATABASES for a process that reaches the second database through a proxy."""
    databases = copy.deepcopy(settings.DATABASES)
    databases["other"]["PORT"] = port
    return databases
