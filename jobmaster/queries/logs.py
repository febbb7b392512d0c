"""A cluster's events, and the lines that its jobs logged."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import NotRequired, TypedDict

from jobmaster.models import Log
from jobmaster.queries import scanning, terms
from jobmaster.queries.reading import iso, within
from jobmaster.queries.records import Id, Moment, Payload, Public
from jobmaster.queries.scanning import Paged, Stretch
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table

LEVELS = {"warning": logging.WARNING, "error": logging.ERROR}


class LogLine(TypedDict):
    at: Public[Moment]
    level: Public[str]
    logger: str
    message: Payload[str]
    job: NotRequired[Public[Id | None]]
    attempt: Public[int | None]


class LogPage(Paged):
    logs: Public[list[LogLine]]


@dataclass(frozen=True)
class LogFilter:
    of_jobs: bool = False
    level: int = logging.NOTSET
    search: str = ""
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_narrowed(self) -> bool:
        return self != LogFilter(self.of_jobs)


def listing(
    cluster: ClusterConfig, wanted: LogFilter, *, take: int = 100, cursor: str | None = None, patient: bool = False
) -> LogPage:
    """A line was masked before it was stored, so a search sees no more than the page shows."""
    everything = table(Log, cluster.database)
    period = within("created_at", wanted.since, wanted.until)
    source = everything.filter(period, cluster=cluster.name, job__isnull=not wanted.of_jobs)
    lines, words = source.filter(level__gte=wanted.level), terms.parse(wanted.search)
    stretch = Stretch(
        lines.filter(*(term.may_be_in("message", "logger") for term in words)),
        ("-id",) if wanted.of_jobs else ("-created_at", "-id"),
        "created_at",
        narrow=[lines] if words else [],
        wide=[everything if wanted.of_jobs else source],
    )

    def has_them(line: Log) -> bool:
        return all(term.pattern.search(f"{line.logger} {line.message}") for term in words)

    found, paged = scanning.scan([stretch], take, cursor, has_them if words else None, patient=patient)
    return {**paged, "logs": [summary(line) for line in found]}


def summary(line: Log) -> LogLine:
    return {
        "at": iso(line.created_at),
        "level": line.level_name.lower(),
        "logger": line.logger,
        "message": line.message,
        "job": str(line.job_id) if line.job_id else None,
        "attempt": line.attempt,
    }
