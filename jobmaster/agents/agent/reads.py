"""At an agent: what it tells its hub, made from the records that its own admin shows."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import Any
from uuid import UUID

from jobmaster.agents.agent import changes
from jobmaster.agents.protocol import answers, operations
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.agents.protocol.operations import Answer, Given
from jobmaster.models import Job
from jobmaster.monitoring import health
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.queries import errors, job_detail, job_list, jobs, lanes, limits, logs, schedules, workers
from jobmaster.queries.records import NOT_SHARED
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.values.spec import JobSpec

_TAKE = 50
# Their messages are our own words about names and times, as a worker's troubles are. Others may quote an error.
_PLAIN_PROBLEMS = {
    *("no_coordinator", "no_worker", "held_overdue", "slot_held", "orphans", "work_in_archive", "old_transaction"),
    "default_is_archived",
    *("cron_disabled", "schedule_overdue", "paused", "unserved_lane", "unknown_job", "cron_disabled_in_workers"),
    *("unfit_arguments", "cannot_decrypt", "behind"),
}

READERS: dict[str, Callable[[Any, bool], object]] = {}


def vitals(connections: ThreadConnections) -> answers.Vitals:
    """Without a database there is still its health to tell."""
    found: answers.Vitals = {"health": health.check(), "clusters": [], "counts": None}
    with suppress(*DATABASE_ERRORS), connections.guard():
        found["clusters"] = _clusters()
        counted = [jobs.counts(cluster) for cluster in clusters.every().values() if not cluster.is_archived]
        found["counts"] = {
            status: {
                "count": sum(counts[status]["count"] for counts in counted),
                "capped": any(counts[status]["capped"] for counts in counted),
            }
            for status in Job.Status.values
        }
    return found


def _clusters() -> list[answers.ClusterSummary]:
    return [{"name": cluster.name, "mode": str(cluster.mode)} for cluster in clusters.every().values()]


def _scope(given: operations.InCluster) -> tuple[ClusterConfig, answers.Scope]:
    cluster = clusters.get(given.get("cluster"))
    return cluster, {"cluster": cluster.name, "clusters": _clusters()}


def _ruling(job_name: str) -> answers.Ruling:
    job_type = changes.job_type(job_name)
    return {"job_type": job_type, "may_change": changes.allows(job_type)}


def _answers(read: operations.Read[Given, Answer]) -> Callable[[Callable[[Given, bool], Answer]], object]:
    return lambda reader: READERS.setdefault(read.name, reader)


@_answers(operations.OVERVIEW)
def _overview(given: operations.InCluster, payloads: bool) -> answers.Overview:
    cluster, scope = _scope(given)
    listed = lanes.listing(cluster, clock.now(cluster.database))
    return {**scope, "lanes": listed, "counts": jobs.counts(cluster), "coming": schedules.coming(cluster)}


@_answers(operations.HEALTH)
def _health(given: operations.InCluster, payloads: bool) -> health.Health:
    found = health.check(given.get("cluster"))
    return found if payloads else {**found, "problems": [_without_payload(one) for one in found["problems"]]}


def _without_payload(problem: health.HealthProblem) -> health.HealthProblem:
    if problem["code"] in _PLAIN_PROBLEMS or "worker" in problem:
        return problem
    what = problem["code"].replace("_", " ")
    return {**problem, "message": f"{problem['component'].capitalize()}: {what}. {NOT_SHARED}"}


@_answers(operations.WORKERS)
def _workers(given: operations.InCluster, payloads: bool) -> answers.Workers:
    cluster, scope = _scope(given)
    now = clock.now(cluster.database)
    return {**scope, "workers": workers.listing(cluster, now), "lanes": lanes.listing(cluster, now)}


@_answers(operations.LIST_JOBS)
def _list_jobs(given: operations.WhichJobs, payloads: bool) -> answers.Jobs:
    cluster, scope = _scope(given)
    kind, job_id = given.get("limit_kind"), given.get("limit_job")
    since, until = _period(given)
    wanted = JobFilter(
        status=given.get("status", ""),
        name=given.get("name", ""),
        search=given.get("search", ""),
        lane=given.get("lane", ""),
        priority=given.get("priority"),
        schedule=UUID(given["schedule"]) if "schedule" in given else None,
        worker=UUID(given["worker"]) if "worker" in given else None,
        tag=given.get("tag", ""),
        since=since,
        until=until,
        cause=given.get("cause", ""),
        limit=(kind, UUID(job_id)) if kind and job_id else None,
        payloads=payloads,
    )
    page = job_list.listing(cluster, wanted, take=given.get("take", _TAKE), cursor=given.get("cursor"))
    ruling = cache(_ruling)
    return {**scope, **page, "jobs": [{**job, **ruling(job["name"])} for job in page["jobs"]]}


def _period(given: operations.InPeriod) -> list[datetime | None]:
    return [datetime.fromisoformat(end) if end else None for end in (given.get("since"), given.get("until"))]


@_answers(operations.LIST_ERRORS)
def _list_errors(given: operations.WhichErrors, payloads: bool) -> answers.ErrorGroups:
    cluster, scope = _scope(given)
    return {
        **scope,
        **errors.grouped(cluster, *_period(given), thorough=given.get("thorough", False), payloads=payloads),
    }


@_answers(operations.LIST_LIMITS)
def _list_limits(given: operations.InCluster, payloads: bool) -> answers.FullLimits:
    cluster, scope = _scope(given)
    return {**scope, **limits.listing(cluster, payloads=payloads)}


@_answers(operations.LIST_LOGS)
def _list_logs(given: operations.WhichLogs, payloads: bool) -> answers.Logs:
    if not payloads:
        raise Refusal(HTTPStatus.FORBIDDEN, "Logs may quote payloads, and this agent does not have SHARE_PAYLOADS.")
    cluster, scope = _scope(given)
    level = logs.LEVELS.get(given.get("level", ""), logging.NOTSET)
    wanted = logs.LogFilter("of" in given, level, given.get("search", ""), *_period(given))
    return {**scope, **logs.listing(cluster, wanted, take=given.get("take", _TAKE), cursor=given.get("cursor"))}


@_answers(operations.SHOW_JOB)
def _show_job(given: operations.ById, payloads: bool) -> answers.RuledJobDetail:
    job = lookup.get_job(given["id"])
    return {**job_detail.detail(job, payloads=payloads), **_ruling(job.name)}


@_answers(operations.LIST_SCHEDULES)
def _list_schedules(given: operations.WhichSchedules, payloads: bool) -> answers.Schedules:
    cluster, scope = _scope(given)
    status, search, take = given.get("status", ""), given.get("search", ""), given.get("take", _TAKE)
    page = schedules.listing(cluster, status=status, search=search, take=take, cursor=given.get("cursor"))
    ruling = cache(_ruling)
    rows: list[answers.RuledSchedule] = [{**one, **ruling(one["job_name"])} for one in page["schedules"]]
    return {**scope, "cursor": page["cursor"], "schedules": rows}


@_answers(operations.SHOW_SCHEDULE)
def _show_schedule(given: operations.ById, payloads: bool) -> answers.RuledScheduleDetail:
    if not (schedule := schedules.by_id(given["id"])):
        raise Refusal(HTTPStatus.NOT_FOUND, f"There is no schedule {given['id']}.")
    return {**schedules.detail(schedule, payloads=payloads), **_ruling(schedule.job_name)}


@_answers(operations.LIST_JOB_TYPES)
def _list_job_types(given: operations.Nothing, payloads: bool) -> answers.JobTypes:
    allowed = [spec for spec in jobs.known() if changes.allows(spec.name)]
    return {"job_types": [_job_type(spec) for spec in allowed]}


def _job_type(spec: JobSpec) -> answers.JobType:
    job_type: answers.JobType = {"name": spec.name, "parameters": list(spec.signature.parameters)}
    if spec.secret_args:
        job_type["has_secrets"] = True
    return job_type
