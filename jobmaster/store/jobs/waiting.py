"""Putting jobs that nothing blocks any more into their buckets.

The caller holds the rows' locks, and has loaded at least FIELDS.
"""

from collections.abc import Iterable
from datetime import datetime

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db import notifications
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs.recipes import hint_for, waiting_status

FIELDS = (
    "cluster",
    "name",
    "status",
    "lane",
    "priority",
    "turn",
    "run_after",
    "blocked_on",
    "allow_failed_dependencies",
    "on_abort",
)
UNBLOCKED = {"blocked_on": None, "blocked_key": ""}


def let_wait(db: str, jobs: Iterable[Job], now: datetime) -> None:
    """Queue each job, or hold it if it is not due soon."""
    by_status: dict[str, list[Job]] = {}
    hints = set()
    configs = clusters.every()
    for job in jobs:
        cluster = configs.get(job.cluster) or clusters.get(job.cluster)
        by_status.setdefault(waiting_status(cluster, job.run_after - now), []).append(job)
        hints.add(
            (job.cluster, hint_for(cluster, job.lane, job.priority, job.run_after - now, is_keyed=bool(job.turn)))
        )
    for status, alike in by_status.items():
        among(table(Job, db), [job.pk for job in alike]).update(status=status, **UNBLOCKED)
    for name, hint in hints:
        notifications.send(db, name, hint)
