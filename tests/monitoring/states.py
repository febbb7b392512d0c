"""Rows in a chosen state, for tests of what is shown about them."""

from datetime import timedelta

from django.utils import timezone

from jobmaster.api import registry
from jobmaster.models import Job, Worker
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from tests.lab import jobs


def ago(**amount):
    return timezone.now() - timedelta(**amount)


def live_worker(**fields):
    now = timezone.now()
    usual = {
        "cluster": "default",
        "hostname": "host",
        "pid": 7,
        "lanes": {"*": 2},
        "job_names": [*registry.definitions],
    }
    times = {"started_at": now, "heartbeat_at": now, "lease_until": now + timedelta(hours=1)}
    return Worker.objects.create(**usual | times | fields)


def forced(job, **columns):
    table(Job, job._state.db).filter(pk=job.pk).update(**columns)
    job.refresh_from_db()
    return job


def waiting_since(moment, definition=jobs.nothing, **columns):
    return forced(definition.enqueue(), **{"created_at": moment, "run_after": moment} | columns)


def finished(count=1, status="failed", at=None, definition=jobs.nothing, cluster="default"):
    ids = definition.using(cluster=cluster).enqueue_many(() for _ in range(count))
    rows = table(Job, clusters.get(cluster).database).filter(pk__range=(ids[0], ids[-1]))
    rows.update(status=status, attempts=1, finished_at=at or timezone.now())
    return list(rows.order_by("pk"))
