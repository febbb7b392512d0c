"""Finding and listing jobs. Each status is read in the order of its own index, and no list reads a payload."""

from dataclasses import dataclass
from typing import Annotated, TypedDict
from uuid import UUID

from django.db.models import F, Q, QuerySet

from jobmaster.api import registry
from jobmaster.models import Job, PublishedJob
from jobmaster.queries.reading import COUNT_CAP, Count, count_up_to, iso, page
from jobmaster.queries.records import Id, Keys, Moment, Payload, Public, Word
from jobmaster.store.cluster import catalog, clusters, folding
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec

Status = Job.Status

_ORDERS: dict[str, tuple[str, ...]] = {
    Status.HELD: ("run_after", "id"),
    Status.BLOCKED: ("blocked_on", "blocked_key", "-priority", "fair_key", "run_after", "id"),
    Status.QUEUED: ("lane", "priority", "turn", "run_after", "id"),
    **dict.fromkeys(Job.FINISHED, ("-finished_at", "-id")),
}
_NEWEST_FIRST = ("-id",)
# True of every job. Spelt out, it lets the planner use the partial indexes for a rare name or a small cluster.
_ANY_STATUS = (
    Q(status=Status.HELD)
    | Q(status=Status.BLOCKED)
    | Q(status=Status.QUEUED)
    | Q(status__in=Job.ACTIVE)
    | Q(finished_at__isnull=False)
)
SUMMARY_FIELDS = (
    *("cluster", "name", "status", "lane", "priority", "attempts", "error", "progress", "blocked_on"),
    *("cancel_requested", "created_at", "run_after", "started_at", "finished_at", "scheduled_for"),
)


Counts = Annotated[dict[str, Count], Keys(tuple(Status.values))]


class Progress(TypedDict, total=False):
    done: Public[float | None]
    total: Public[float | None]
    message: Payload[str | None]


class JobSummary(TypedDict):
    id: Public[Id]
    cluster: Public[str]
    name: Public[str]
    status: Public[Word]
    lane: Public[str]
    priority: Public[Word]
    attempts: Public[int]
    error: Payload[str | None]
    progress: Public[Progress | None]
    waits_for: Public[str | None]
    cancel_requested: Public[bool]
    created_at: Public[Moment]
    run_after: Public[Moment]
    started_at: Public[Moment | None]
    finished_at: Public[Moment | None]
    scheduled_for: Public[Moment | None]
    run_seconds: Public[float | None]


class JobPage(TypedDict):
    jobs: list[JobSummary]
    cursor: str | None


@dataclass(frozen=True)
class JobFilter:
    status: str = ""
    name: str = ""
    # A job's id, or a part of its name.
    search: str = ""
    lane: str = ""
    priority: int | None = None
    schedule: UUID | None = None
    worker: UUID | None = None


def known() -> list[JobSpec]:
    """The definitions in this process and those that workers have published, by name."""
    registry.discover()
    rows = table(PublishedJob, clusters.home_database()).filter(name=F("canonical_name")).order_by("name")
    specs = {row.name: JobSpec.from_published(row.name, row.options, row.parameters) for row in rows[:COUNT_CAP]}
    specs |= {definition.name: definition.spec for definition in registry.definitions.values()}
    return [specs[name] for name in sorted(specs)]


def with_status(cluster: ClusterConfig, status: str) -> QuerySet[Job]:
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, status=status)
    if status in Job.ACTIVE:
        return jobs.filter(status__in=Job.ACTIVE)
    return jobs.filter(finished_at__isnull=False) if status in Job.FINISHED else jobs


def select(cluster: ClusterConfig, wanted: JobFilter) -> QuerySet[Job]:
    everything = table(Job, cluster.database).filter(_ANY_STATUS, cluster=cluster.name)
    jobs = with_status(cluster, wanted.status) if wanted.status else everything
    exact = {"name": wanted.name, "lane": wanted.lane, "priority": wanted.priority, "schedule_id": wanted.schedule}
    jobs = jobs.filter(**{column: value for column, value in exact.items() if value})
    if wanted.worker:
        jobs = jobs.filter(status__in=Job.ACTIVE, worker_id=wanted.worker)
    return jobs.filter(_matching(cluster, wanted.search.strip())) if wanted.search.strip() else jobs


def _matching(cluster: ClusterConfig, text: str) -> Q:
    """A part of a name is looked for among the known names, so that the job table is only asked for whole ones."""
    try:
        return Q(pk=UUID(text))
    except ValueError:
        counted = folding.rows(cluster, folding.ALL_TIME).values_list("name", flat=True)[:COUNT_CAP]
        names = sorted(name for name in {*catalog.names(), *counted} if text.casefold() in name.casefold())
        return Q(name__in={text, *names[:BATCH]})


def count(cluster: ClusterConfig, wanted: JobFilter, cap: int = COUNT_CAP) -> Count:
    # Without its last column, an order is that of the index.
    order = _ORDERS.get(wanted.status, ())[:-1] or (("worker_id",) if wanted.status else _NEWEST_FIRST)
    return count_up_to(select(cluster, wanted), cap, order)


def counts(cluster: ClusterConfig) -> Counts:
    return {status: count(cluster, JobFilter(status)) for status in Status.values}


def listing(
    cluster: ClusterConfig, wanted: JobFilter, *, take: int = 50, cursor: str | None = None, payloads: bool = False
) -> JobPage:
    jobs = select(cluster, wanted).only(*SUMMARY_FIELDS)
    found, following = page(jobs, _ORDERS.get(wanted.status, _NEWEST_FIRST), take, cursor)
    return {"jobs": [summary(job, payloads=payloads) for job in found], "cursor": following}


def summary(job: Job, *, payloads: bool = False) -> JobSummary:
    """An exception's message may quote data, so it is payload. Why a job was skipped or cancelled is not."""
    progress = job.progress or {}
    ran = (job.finished_at - job.started_at).total_seconds() if job.started_at and job.finished_at else None
    return {
        "id": str(job.pk),
        "cluster": job.cluster,
        "name": job.name,
        "status": str(job.status),
        "lane": job.lane,
        "priority": Priority(job.priority).name.lower(),
        "attempts": job.attempts,
        "error": job.error if payloads or job.status in (Status.SKIPPED, Status.CANCELLED) else None,
        "progress": {"done": progress.get("done"), "total": progress.get("total")} if progress else None,
        "waits_for": str(job.get_blocked_on_display()) if job.blocked_on else None,
        "cancel_requested": job.cancel_requested,
        "created_at": iso(job.created_at),
        "run_after": iso(job.run_after),
        "started_at": iso(job.started_at),
        "finished_at": iso(job.finished_at),
        "scheduled_for": iso(job.scheduled_for),
        "run_seconds": ran,
    }
