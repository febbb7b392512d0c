"""News of jobs that are still running: their start, progress and log lines. Fenced, like their outcomes."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from jobmaster.models import Job, Log
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, dialects, job_rows
from jobmaster.store.db.dialects import postgresql_attempts
from jobmaster.store.db.job_columns import Columns
from jobmaster.store.db.transactions import BATCH, atomic, table
from jobmaster.store.jobs.claim import lock_current
from jobmaster.store.limits import waitlist
from jobmaster.values import payload
from jobmaster.values.attempts import Claim


class Timeline(NamedTuple):
    """Turns this host's monotonic times into the database's."""

    now: datetime
    monotonic: float

    @classmethod
    def of(cls, db: str) -> "Timeline":
        return cls(clock.now(db), time.monotonic())

    def at(self, monotonic: float) -> datetime:
        return self.now - timedelta(seconds=self.monotonic - monotonic)


def store_lines(cluster: ClusterConfig, had: Mapping[Claim, int], timeline: Timeline) -> None:
    """Each claim's lines beyond those that its job `had`, so that saying it twice stores nothing twice."""
    db = cluster.database
    lines = [(c, line) for c, count in had.items() if c.logs for line in c.logs[max(0, count - c.job.log_lines) :]]
    if lines and dialects.of(db).has_job_statements:
        postgresql_attempts.insert_lines(db, cluster.name, lines, *timeline)
        return
    logs = [
        Log(
            cluster=cluster.name,
            job_id=claim.job.id,
            attempt=claim.job.attempt,
            created_at=timeline.at(line.at),
            level=line.level,
            logger=line.logger,
            message=line.message,
        )
        for claim, line in lines
    ]
    table(Log, db).bulk_create(logs, batch_size=BATCH)


def news_columns(claim: Claim, job: Job) -> Columns:
    return {
        "progress": claim.progress and payload.json_text(claim.progress),
        "log_lines": max(job.log_lines, claim.job.log_lines + len(claim.logs)),
    }


def store_news(cluster: ClusterConfig, claims: Sequence[Claim]) -> list[Claim]:
    """Returns the claims whose news is stored."""
    db = cluster.database
    with atomic(db):
        timeline = Timeline.of(db)
        if dialects.of(db).has_job_statements:
            had = postgresql_attempts.store_news(db, claims, *timeline)
        else:
            had = _update_portably(db, claims, timeline)
        store_lines(cluster, had, timeline)
        waitlist.pass_on(cluster, [claim for claim in had if claim.permit and claim.permit.rate_use])
    return list(had)


def _update_portably(db: str, claims: Sequence[Claim], timeline: Timeline) -> dict[Claim, int]:
    current = lock_current(db, claims, ["log_lines"])
    changes = {
        job.pk: news_columns(claim, job)
        | {"status": Job.Status.RUNNING, "attempts": claim.job.attempt, "started_at": timeline.at(claim.started_at)}
        for claim, job in current
    }
    job_rows.update(db, changes)
    return {claim: job.log_lines for claim, job in current}
