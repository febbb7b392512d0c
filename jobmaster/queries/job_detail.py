"""All that is known of one job."""

from typing import Any, NotRequired, TypedDict
from uuid import UUID

from django.db.models import Q

from jobmaster.models import Dependency, Failure, Job, Log, Schedule, Step, Worker
from jobmaster.queries import job_list, jobs, logs, steps
from jobmaster.queries.jobs import JobSummary
from jobmaster.queries.logs import LogLine
from jobmaster.queries.payloads import Call, Masking
from jobmaster.queries.reading import COUNT_CAP, iso
from jobmaster.queries.records import Id, Moment, Payload, Public, Word
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.dialects.by_key import unindexed
from jobmaster.store.db.transactions import table
from jobmaster.store.limits import keys
from jobmaster.values import bounds
from jobmaster.values.attempts import Gate

MOST_RELATED = 50
# How many failures before a job are shown, and through how many cancelled jobs they are traced.
_MOST_CAUSES, _LONGEST_CHAIN = 5, 20


class FailedAttempt(TypedDict):
    attempt: Public[int]
    kind: Public[Word]
    description: Public[str]
    started_at: Moment
    finished_at: Public[Moment]
    run_seconds: Public[float]
    error: Payload[str | None]
    traceback: Payload[str | None]


class RelatedJobs(TypedDict):
    jobs: Public[list[JobSummary]]
    # Moved to another database, or purged.
    elsewhere: Public[list[Id]]
    more: Public[bool]


class ScheduleLink(TypedDict):
    id: Public[Id]
    name: Public[str]


class _Payloads(Call, total=False):
    result: Payload[Any]
    limit_keys: Payload[dict[str, str]]
    tags: Payload[list[str]]
    logs: Payload[list[LogLine]]


class JobDetail(JobSummary, _Payloads, steps.Steps):
    timeout_seconds: Public[float]
    stop_grace_seconds: NotRequired[Public[float]]
    max_retries: Public[int]
    retries_used: Public[int]
    on_failure: Public[str | None]
    worker: Public[str | None]
    worker_vanished: Public[bool]
    slot_held_until: Public[Moment | None]
    schedule: Public[ScheduleLink | None]
    failures: Public[list[FailedAttempt]]
    more_failures: Public[bool]
    dependencies: Public[RelatedJobs]
    dependants: Public[RelatedJobs]
    holders: Public[RelatedJobs]
    operations: Public[list[Word]]
    expires_at: NotRequired[Public[Moment | None]]
    waits_for_paused_lane: NotRequired[Public[bool]]
    # Failed jobs that it depends on, also by way of cancelled ones.
    failed_parents: NotRequired[Public[list[JobSummary]]]
    joined: NotRequired[Public[RelatedJobs]]


def detail(job: Job, *, payloads: bool = False) -> JobDetail:
    """Without `payloads` it has no arguments, result, keys, error messages, tracebacks or logs."""
    cluster = clusters.get(job.cluster)
    db = cluster.database
    now = clock.now(db)
    worker = table(Worker, db).filter(pk=job.worker_id).first() if job.worker_id else None
    is_orphan = job.status in Job.ACTIVE and not (worker and worker.lease_until > now)
    schedule = table(Schedule, db).filter(pk=job.schedule_id).values("name").first() if job.schedule_id else None
    failures = list(table(Failure, db).filter(job_id=job.pk).order_by("-id")[: MOST_RELATED + 1])
    links = table(Dependency, db)
    # Pending first, so that a long list shows what is still waited for.
    parents = links.filter(job_id=job.pk).order_by("-pending").values_list("parent_id", flat=True)
    dependants = links.filter(parent_id=job.pk).order_by("-pending").values_list("job_id", flat=True)
    dependencies = _related(db, list(parents.filter(is_join=False)[: MOST_RELATED + 1]), payloads)
    brief, shown = jobs.summary(job, payloads=payloads), _Payloads()
    masking = Masking(job.name, job) if payloads else None
    its_steps = steps.of(db, job, masking)
    has_joined = its_steps["more_steps"] or any(step["kind"] == Step.Kind.JOIN for step in its_steps["steps"])
    joined = list(parents.filter(is_join=True)[: MOST_RELATED + 1]) if has_joined else []
    if masking:
        brief["progress"], shown = masking.progress(job.progress), _payloads(db, job, masking)
    return {
        **brief,
        "timeout_seconds": job.timeout.total_seconds(),
        "stop_grace_seconds": job.stop_grace.total_seconds(),
        "max_retries": job.max_retries,
        "retries_used": job.retries_used,
        "on_failure": job.on_failure,
        "worker": str(worker) if worker else None,
        "worker_vanished": is_orphan,
        "slot_held_until": iso(job.slot_held_until),
        "expires_at": iso(job.expires_at),
        "waits_for_paused_lane": job.status in Job.WAITING and lanes.paused(cluster).filter(name=job.lane).exists(),
        "schedule": {"id": str(job.schedule_id), "name": schedule["name"]} if schedule else None,
        "failures": [_failure(failure, payloads) for failure in reversed(failures[:MOST_RELATED])],
        "more_failures": len(failures) > MOST_RELATED,
        "dependencies": dependencies,
        "failed_parents": job_list.summaries(
            _failed_parents(db, job) if dependencies["jobs"] else [], payloads=payloads
        ),
        "dependants": _related(db, list(dependants[: MOST_RELATED + 1]), payloads),
        "joined": _related(db, joined, payloads),
        "holders": _related(db, _holders(cluster, job), payloads),
        "operations": [] if cluster.is_archived else _operations(job, is_orphan, job.run_after > now),
        **its_steps,
        **shown,
    }


def _failure(failure: Failure, payloads: bool) -> FailedAttempt:
    return {
        "attempt": failure.attempt,
        "kind": failure.kind,
        "description": str(failure.get_kind_display()),
        "started_at": iso(failure.started_at),
        "finished_at": iso(failure.finished_at),
        "run_seconds": (failure.finished_at - failure.started_at).total_seconds(),
        "error": failure.error if payloads else None,
        "traceback": failure.traceback if payloads else None,
    }


def _related(db: str, ids: list[UUID], payloads: bool) -> RelatedJobs:
    shown = ids[:MOST_RELATED]
    found = {job.pk: job for job in table(Job, db).filter(pk__in=shown).only(*jobs.SUMMARY_FIELDS)}
    return {
        "jobs": job_list.summaries([found[pk] for pk in shown if pk in found], payloads=payloads),
        "elsewhere": [str(pk) for pk in shown if pk not in found],
        "more": len(ids) > MOST_RELATED,
    }


def _failed_parents(db: str, job: Job) -> list[Job]:
    """A failure cancels all that follows it, so the cause may be many jobs back."""
    children = [job.pk]
    for _ in range(_LONGEST_CHAIN):
        links = table(Dependency, db).filter(job_id__in=children, is_join=False).values("parent_id")[:COUNT_CAP]
        ended = unindexed(Q(status__in=(Job.Status.FAILED, Job.Status.CANCELLED)))
        parents = table(Job, db).filter(ended, pk__in=links).only(*jobs.SUMMARY_FIELDS)
        found = list(parents.order_by("-status", "id")[:MOST_RELATED])
        if not found or found[0].status == Job.Status.FAILED:
            return [parent for parent in found if parent.status == Job.Status.FAILED][:_MOST_CAUSES]
        children = [parent.pk for parent in found]
    return []


def _holders(cluster: ClusterConfig, job: Job) -> list[UUID]:
    """The jobs that have the slots which it waits for."""
    if job.blocked_on not in (keys.SINGLETON, keys.CONCURRENCY):
        return []
    holds = Q(status__in=Job.ACTIVE)
    if job.blocked_on == keys.SINGLETON:
        holds |= Q(gates_passed__gt=0, suspended_for__isnull=False)
    running = keys.unfinished(cluster, Gate(str(job.blocked_on), job.blocked_key)).filter(holds)
    return list(running.values_list("pk", flat=True)[: MOST_RELATED + 1])


def _operations(job: Job, is_orphan: bool, is_early: bool) -> list[str]:
    """Those worth offering. The store has the last word."""
    is_record = job.status == Job.Status.SKIPPED and not (job.scheduled_for or job.expires_at)
    offered = {
        "retry": job.is_finished and job.status != Job.Status.SUCCEEDED and not is_record,
        "run_now": job.status in (Job.Status.HELD, Job.Status.QUEUED) and is_early and not steps.awaited_signal(job),
        "cancel": not job.is_finished and not job.cancel_requested,
        "release": is_orphan,
    }
    return [name for name, applies in offered.items() if applies]


def _payloads(db: str, job: Job, masking: Masking) -> _Payloads:
    limit_keys = {
        kind: key for kind in ("unique", *keys.KINDS, "fair", "idempotency") if (key := getattr(job, f"{kind}_key"))
    } | ({"reference": job.reference} if job.reference else {})
    lines = table(Log, db).filter(job_id=job.pk).order_by("id")[: bounds.LOG_LINES + 1]
    return {
        **masking.call(),
        "result": masking.value(job.result),
        "limit_keys": masking.value(limit_keys),
        "tags": masking.value(job.tags),
        "logs": [logs.summary(line) for line in lines],
    }
