"""Forgetting the published names of jobs that have been removed from the code.

Only evidence counts against a name: time in which workers served its lane and none of them had it. While there is no
such worker, or no coordinator to look, its clock is set back.
"""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, Q

from jobmaster.conf import get_settings
from jobmaster.models import Job, PublishedJob, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock
from jobmaster.store.db.paging import by_id
from jobmaster.store.db.transactions import BATCH, table

_REMEMBERED = timedelta(days=30)
_NOTED_EVERY = timedelta(hours=1)
# If no name at all has been noted for this long, nobody was looking.
_UNWATCHED = timedelta(days=1)


def forget_removed(cluster: ClusterConfig) -> None:
    home = clusters.home_database()
    names, now = table(PublishedJob, home), clock.now(home)
    last_noted = names.aggregate(last=Max("seen_at"))["last"]
    was_watched = last_noted and last_noted > now - _UNWATCHED
    workers = list(live_workers(cluster, clock.now(cluster.database)).filter(runs_jobs=True))
    known = {name for worker in workers for name in worker.job_names}
    for page in by_id(names.filter(Q(seen_at__isnull=True) | Q(seen_at__lt=now - _NOTED_EVERY)), BATCH):
        noted: list[str] = []
        removed: list[str] = []
        for row in names.filter(pk__in=page).only("options", "seen_at"):
            if row.name in known or not row.seen_at or not was_watched:
                noted.append(row.name)
            elif _judge_of(row.options) != cluster.name:
                continue
            elif not any(worker.serves(row.options.get("lane", "default")) for worker in workers):
                noted.append(row.name)
            elif row.seen_at < now - _REMEMBERED:
                (noted if _is_in_use(cluster, row.name, now) else removed).append(row.name)
        names.filter(pk__in=noted).update(seen_at=now)
        # Unless a worker has just published it again.
        names.filter(pk__in=removed, seen_at__lt=now - _REMEMBERED).delete()


def _judge_of(options: dict[str, Any]) -> str:
    """The job's own cluster, as long as that can have workers."""
    own = clusters.every().get(options.get("cluster", ""))
    return own.name if own and not own.is_archived else get_settings().default_cluster


def _is_in_use(cluster: ClusterConfig, name: str, now: datetime) -> bool:
    """Its workers may be started only on demand, beside others that serve every lane."""
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, name=name)
    schedules = table(Schedule, cluster.database).filter(cluster=cluster.name, job_name=name)
    return (
        jobs.filter(finished_at__gt=now - _REMEMBERED).exists()
        or any(jobs.filter(status=status).exists() for status in Job.WAITING)
        or schedules.exclude(status=Schedule.Status.RETIRED).exists()
    )
