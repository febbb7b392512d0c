"""Singletons, concurrency limits and rate limits.

A limit is checked when a job starts, under a lock on its key, against what is running or has started: nothing is
counted twice, and nothing can leak.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from jobmaster.models import Job, RateUse
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import BATCH, lock_names, table

SINGLETON, CONCURRENCY, RATE = KINDS = (
    Job.BlockedOn.SINGLETON.value,
    Job.BlockedOn.CONCURRENCY.value,
    Job.BlockedOn.RATE.value,
)
FIELDS = ("singleton_key", "concurrency_key", "concurrency_limit", "rate_key", "rate_limit", "rate_period")


class Gate(NamedTuple):
    kind: str
    key: str

    @property
    def blocks(self) -> dict[str, str]:
        """The columns of a job in its waitlist."""
        return {"status": Job.Status.BLOCKED.value, "blocked_on": self.kind, "blocked_key": self.key}

    def limit_of(self, job: Job) -> int:
        return 1 if self.kind == SINGLETON else int(getattr(job, f"{self.kind}_limit"))


def gates_of(job: Job) -> list[Gate]:
    return [Gate(kind, key) for kind in KINDS if (key := getattr(job, f"{kind}_key"))]


def lock(cluster: ClusterConfig, gates: Iterable[Gate]) -> None:
    lock_names(cluster.database, (f"{cluster.name} {gate.kind}:{gate.key}" for gate in gates))


def unfinished(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=True)
    return jobs.filter(**{f"{gate.kind}_key": gate.key})


def _rate_uses(cluster: ClusterConfig, gate: Gate, now: datetime) -> QuerySet[RateUse]:
    return table(RateUse, cluster.database).filter(cluster=cluster.name, key=gate.key, expires_at__gt=now)


def usage(cluster: ClusterConfig, gate: Gate, now: datetime) -> int:
    if gate.kind == RATE:
        return _rate_uses(cluster, gate, now).count()
    return unfinished(cluster, gate).filter(status=Job.Status.RUNNING).count()


def next_expiry(cluster: ClusterConfig, gate: Gate, now: datetime) -> datetime | None:
    return _rate_uses(cluster, gate, now).order_by("expires_at").values_list("expires_at", flat=True).first()


def forget_expired_starts(db: str) -> bool:
    """Returns whether there may be more."""
    uses = table(RateUse, db)
    expired = list(
        uses.filter(expires_at__lte=clock.now(db)).order_by("expires_at").values_list("pk", flat=True)[:BATCH]
    )
    if expired:
        uses.filter(pk__in=expired).delete()
    return len(expired) == BATCH
