"""A cluster's events, and the lines that its jobs logged."""

from typing import TypedDict

from jobmaster.models import Log
from jobmaster.queries.reading import iso, page
from jobmaster.queries.records import Id, Moment, Payload, Public
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table


class LogLine(TypedDict):
    at: Public[Moment]
    level: Public[str]
    logger: str
    message: Payload[str]
    job: Id | None
    attempt: Public[int | None]


class LogPage(TypedDict):
    logs: list[LogLine]
    cursor: str | None


def listing(
    cluster: ClusterConfig, *, of_jobs: bool, level: int = 0, take: int = 100, cursor: str | None = None
) -> LogPage:
    lines = table(Log, cluster.database).filter(cluster=cluster.name, job__isnull=not of_jobs, level__gte=level)
    found, following = page(lines, ("-id",) if of_jobs else ("-created_at", "-id"), take, cursor)
    return {"logs": [summary(line) for line in found], "cursor": following}


def summary(line: Log) -> LogLine:
    return {
        "at": iso(line.created_at),
        "level": line.level_name.lower(),
        "logger": line.logger,
        "message": line.message,
        "job": str(line.job_id) if line.job_id else None,
        "attempt": line.attempt,
    }
