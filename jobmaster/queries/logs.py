"""A cluster's events, and the lines that its jobs logged."""

from jobmaster.models import Log
from jobmaster.queries.reading import Data, iso, page
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table


def listing(
    cluster: ClusterConfig, *, of_jobs: bool, level: int = 0, take: int = 100, cursor: str | None = None
) -> Data:
    lines = table(Log, cluster.database).filter(cluster=cluster.name, job__isnull=not of_jobs, level__gte=level)
    found, following = page(lines, ("-id",) if of_jobs else ("-created_at", "-id"), take, cursor)
    return {"logs": [summary(line) for line in found], "cursor": following}


def summary(line: Log) -> Data:
    return {
        "at": iso(line.created_at),
        "level": line.level_name.lower(),
        "logger": line.logger,
        "message": line.message,
        "job": str(line.job_id) if line.job_id else None,
        "attempt": line.attempt,
    }
