"""Singletons, concurrency limits and rate limits.

A limit is checked when a job starts, under a lock on its key, against what is running or has started: nothing is
counted twice, and nothing can leak. Behind a full key every due job is blocked, out of the way of claims, and the line
is let back into the buckets as room appears: by priority, then in order.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import QuerySet

from jobmaster.models import Job, Line, RateUse
from jobmaster.store import clock, lanes, wakeups
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.database import BATCH, atomic, lock_names, skipping_locked, table
from jobmaster.store.wakeups import Hint, Topic

SINGLETON, CONCURRENCY, RATE = KINDS = ("singleton", "concurrency", "rate")
FIELDS = ("singleton_key", "concurrency_key", "concurrency_limit", "rate_key", "rate_limit", "rate_period")
LINE_ORDER = ("-priority", "run_after", "pk")
_BLOCK_AT_ONCE = 5000
_LINES_AT_ONCE = 100
# A line moves when a job of its key ends. Looking again covers the rest, such as a job cancelled after it was let in.
_LOOK_AGAIN = timedelta(seconds=2)


class Gate(NamedTuple):
    kind: str
    key: str

    def __str__(self) -> str:
        """As in `Job.blocked_on` and `Line.name`."""
        return f"{self.kind}:{self.key}"

    @classmethod
    def parse(cls, name: str) -> "Gate":
        return cls(*name.split(":", 1))

    def limit_of(self, job: Job) -> int:
        return 1 if self.kind == SINGLETON else int(getattr(job, f"{self.kind}_limit"))


def gates_of(job: Job) -> list[Gate]:
    return [Gate(kind, key) for kind in KINDS if (key := getattr(job, f"{kind}_key"))]


def lock(cluster: ClusterConfig, gates: Iterable[Gate]) -> None:
    lock_names(cluster.database, (f"{cluster.name} {gate}" for gate in gates))


def unfinished(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=True)
    return jobs.filter(**{f"{gate.kind}_key": gate.key})


def _rate_uses(cluster: ClusterConfig, gate: Gate, now: datetime) -> QuerySet[RateUse]:
    return table(RateUse, cluster.database).filter(cluster=cluster.name, key=gate.key, expires_at__gt=now)


def usage(cluster: ClusterConfig, gate: Gate, now: datetime) -> int:
    if gate.kind == RATE:
        return _rate_uses(cluster, gate, now).count()
    return unfinished(cluster, gate).filter(status=Job.Status.RUNNING).count()


def _blocked(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    return table(Job, cluster.database).filter(status=Job.Status.BLOCKED, cluster=cluster.name, blocked_on=str(gate))


def line(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    """The blocked jobs in their order. One in a paused lane holds up nobody."""
    return _blocked(cluster, gate).exclude(lane__in=lanes.paused(cluster)).order_by(*LINE_ORDER)


def rank(job: Job) -> tuple[int, datetime, int]:
    return -job.priority, job.run_after, job.pk.int


def block_backlog(cluster: ClusterConfig, gate: Gate, now: datetime) -> None:
    """Put the key's due jobs in line. Claimed ones too: they cannot have started, and would jump the line."""
    backlog = unfinished(cluster, gate).filter(status__in=[Job.Status.QUEUED, Job.Status.CLAIMED], run_after__lte=now)
    backlog = backlog.filter(cancel_requested=False)
    if gate.kind == SINGLETON:
        # These are skipped, not blocked, if the key is still held when their turn comes.
        backlog = backlog.exclude(overlap="skip", attempts=0)
    table(Job, cluster.database).filter(pk__in=skipping_locked(backlog).values("pk")[:_BLOCK_AT_ONCE]).update(
        status=Job.Status.BLOCKED, blocked_on=str(gate), claim=None
    )


def admit(cluster: ClusterConfig, gate: Gate, now: datetime) -> None:
    """Queue as many of the line as there is room for. The caller holds the gate's lock."""
    db = cluster.database
    if head := line(cluster, gate).only(*FIELDS).first():
        room = gate.limit_of(head) - usage(cluster, gate, now)
        if room > 0:
            on_their_way = unfinished(cluster, gate).filter(
                status__in=[Job.Status.QUEUED, Job.Status.CLAIMED], run_after__lte=now
            )
            room -= on_their_way.exclude(lane__in=lanes.paused(cluster))[:room].count()
        if room > 0:
            admitted = list(
                skipping_locked(line(cluster, gate)).values_list("pk", "lane", "priority")[: min(room, BATCH)]
            )
            table(Job, db).filter(pk__in=[row[0] for row in admitted]).update(status=Job.Status.QUEUED, blocked_on=None)
            for lane, priority in {row[1:] for row in admitted}:
                wakeups.send(db, cluster.name, Hint(Topic.RETURNED, lane, priority))
    _watch_line(cluster, gate, now)


def _watch_line(cluster: ClusterConfig, gate: Gate, now: datetime) -> None:
    lines = table(Line, cluster.database)
    if not _blocked(cluster, gate).order_by(*LINE_ORDER).values("pk").first():
        lines.filter(cluster=cluster.name, name=str(gate)).delete()
        return
    check_at = now + _LOOK_AGAIN
    if gate.kind == RATE:
        expiries = _rate_uses(cluster, gate, now).order_by("expires_at").values_list("expires_at", flat=True)
        check_at = min(check_at, expiries.first() or check_at)
        wakeups.send(cluster.database, cluster.name, Hint(Topic.LINES))
    lines.bulk_create(
        [Line(cluster=cluster.name, name=str(gate), check_at=check_at)],
        update_conflicts=True,
        unique_fields=["cluster", "name"],
        update_fields=["check_at"],
    )


def move_lines(cluster: ClusterConfig, *, every_line: bool = False) -> float | None:
    """Look at the lines whose time has come. Returns the seconds until the next one's."""
    db = cluster.database
    lines = table(Line, db).filter(cluster=cluster.name).order_by("check_at")
    first = lines.values_list("check_at", flat=True).first()
    if first is None:
        return None
    now = clock.now(db)
    if first > now and not every_line:
        return (first - now).total_seconds()
    due = lines if every_line else lines.filter(check_at__lte=now)[:_LINES_AT_ONCE]
    for name in due.values_list("name", flat=True):
        with atomic(db):
            lock(cluster, [Gate.parse(name)])
            admit(cluster, Gate.parse(name), clock.now(db))
    return 0


def forget_expired_starts(db: str) -> bool:
    """Returns whether there may be more."""
    uses = table(RateUse, db)
    expired = list(
        uses.filter(expires_at__lte=clock.now(db)).order_by("expires_at").values_list("pk", flat=True)[:BATCH]
    )
    if expired:
        uses.filter(pk__in=expired).delete()
    return len(expired) == BATCH
