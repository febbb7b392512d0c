"""Jobs by status, each in the order of its own index, and what a list tells of one."""

from typing import Annotated, NotRequired, TypedDict

from django.db.models import F, Q, QuerySet

from jobmaster.api import registry
from jobmaster.models import Job, PublishedJob
from jobmaster.queries import steps
from jobmaster.queries.reading import COUNT_CAP, Count, count_up_to, iso
from jobmaster.queries.records import Id, Keys, Moment, Payload, Public, Word
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.transactions import table
from jobmaster.values.priority import Priority
from jobmaster.values.spec import JobSpec

Status = Job.Status

ORDERS: dict[str, tuple[str, ...]] = {
    Status.HELD: ("run_after", "id"),
    Status.BLOCKED: ("blocked_on", "blocked_key", "-priority", "fair_key", "run_after", "id"),
    Status.QUEUED: ("lane", "priority", "turn", "run_after", "id"),
    **dict.fromkeys(Job.FINISHED, ("-finished_at", "-id")),
}
SUMMARY_FIELDS = (
    *("cluster", "name", "status", "lane", "priority", "attempts", "error", "progress", "blocked_on"),
    *("cancel_requested", "created_at", "run_after", "started_at", "finished_at", "scheduled_for"),
    *("suspended_for", "suspended_step"),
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
    # In a list: its arguments, on one line.
    call: NotRequired[Payload[str]]


def known() -> list[JobSpec]:
    """The definitions in this process and those that workers have published, by name."""
    registry.discover()
    rows = table(PublishedJob, clusters.home_database()).filter(name=F("canonical_name")).order_by("name")
    specs = {row.name: JobSpec.from_published(row.name, row.options, row.parameters) for row in rows[:COUNT_CAP]}
    specs |= {definition.name: definition.spec for definition in registry.definitions.values()}
    return [specs[name] for name in sorted(specs)]


def has_status(status: str) -> Q:
    """With the condition of its partial index."""
    if status in Job.ACTIVE:
        return Q(status=status, status__in=Job.ACTIVE)
    return Q(status=status, finished_at__isnull=False) if status in Job.FINISHED else Q(status=status)


def with_status(cluster: ClusterConfig, status: str) -> QuerySet[Job]:
    return table(Job, cluster.database).filter(has_status(status), cluster=cluster.name)


def tagged(cluster: ClusterConfig, tag: str) -> QuerySet[Job]:
    """Newest first by `tagged_id`, which is the id as the index of tags has it."""
    rows = table(Job, cluster.database).filter(cluster=cluster.name, tag_rows__text=tag)
    found: QuerySet[Job] = rows.annotate(tagged_id=F("tag_rows__job_id")).order_by("-tagged_id")
    return found


def count(cluster: ClusterConfig, status: str, cap: int = COUNT_CAP) -> Count:
    # Without its last column, an order is that of the index.
    return count_up_to(with_status(cluster, status), cap, ORDERS.get(status, ())[:-1] or ("worker_id",))


def counts(cluster: ClusterConfig) -> Counts:
    return {status: count(cluster, status) for status in Status.values}


def summary(job: Job, *, payloads: bool = False) -> JobSummary:
    """An exception's message may quote data, so it is payload. Why a job was skipped or cancelled is not."""
    progress = job.progress or {}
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
        "waits_for": steps.waits_for(job),
        "cancel_requested": job.cancel_requested,
        "created_at": iso(job.created_at),
        "run_after": iso(job.run_after),
        "started_at": iso(job.started_at),
        "finished_at": iso(job.finished_at),
        "scheduled_for": iso(job.scheduled_for),
        "run_seconds": _run_seconds(job),
    }


def _run_seconds(job: Job) -> float | None:
    """A job that was cancelled or skipped may have waited since its last attempt, which its failure tells of."""
    if job.started_at and job.finished_at and job.status in (Status.SUCCEEDED, Status.FAILED):
        return (job.finished_at - job.started_at).total_seconds()
    return None
