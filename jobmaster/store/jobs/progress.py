"""News of jobs that are still running: their start, progress and log lines. Fenced, like their outcomes."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from jobmaster.models import Job, Log
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, job_rows
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.jobs.claim import lock_current
from jobmaster.values import payload
from jobmaster.values.attempts import Claim, LogLine


class Timeline(NamedTuple):
    """Turns this host's monotonic times into the database's."""

    now: datetime
    monotonic: float

    @classmethod
    def of(cls, db: str) -> "Timeline":
        return cls(clock.now(db), time.monotonic())

    def at(self, monotonic: float) -> datetime:
        return self.now - timedelta(seconds=self.monotonic - monotonic)


def new_logs(cluster: ClusterConfig, claim: Claim, stored: int, timeline: Timeline) -> list[Log]:
    """The claim's lines beyond the `stored` that its job has, so that saying it twice stores nothing twice."""
    lines: list[LogLine] = claim.logs[max(0, stored - claim.job.log_lines) :]
    return [
        Log(
            cluster=cluster.name,
            job_id=claim.job.id,
            attempt=claim.job.attempt,
            created_at=timeline.at(line.at),
            level=line.level,
            logger=line.logger,
            message=line.message,
        )
        for line in lines
    ]


def store_news(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Returns the claims whose news is stored."""
    db = cluster.database
    with atomic(db):
        current = lock_current(db, claims, ["log_lines"])
        timeline = Timeline.of(db)
        changes, logs = {}, []
        for claim, job in current:
            lines = new_logs(cluster, claim, job.log_lines, timeline)
            logs += lines
            changes[job.pk] = {
                "status": Job.Status.RUNNING,
                "attempts": claim.job.attempt,
                "started_at": timeline.at(claim.started_at),
                "progress": claim.progress and payload.json_text(claim.progress),
                "log_lines": job.log_lines + len(lines),
            }
        job_rows.update(db, changes)
        table(Log, db).bulk_create(logs, batch_size=BATCH)
    return [claim for claim, _ in current]
