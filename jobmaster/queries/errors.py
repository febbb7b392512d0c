"""Failed jobs, grouped by name and cause. Only the latest are read, however many there are."""

from datetime import datetime
from typing import NamedTuple, NotRequired, TypedDict

from django.db.models import Count, Max, Min, QuerySet, Value
from django.db.models.functions import Left

from jobmaster.models import Job
from jobmaster.queries import causes, job_list, jobs
from jobmaster.queries.jobs import JobSummary
from jobmaster.queries.reading import iso, time_limit, within
from jobmaster.queries.records import Moment, Payload, Public
from jobmaster.store.cluster.clusters import ClusterConfig

# How many failures are read at first, and when somebody asks for more.
USUALLY_READ, MOST_READ = 500, 10_000
MOST_GROUPS = 50


class ErrorGroup(TypedDict):
    name: Public[str]
    cause: NotRequired[Payload[str]]
    count: Public[int]
    first_at: Public[Moment]
    last_at: Public[Moment]
    # The latest, unless it has just been retried or purged.
    example: Public[JobSummary | None]


class Errors(TypedDict):
    groups: Public[list[ErrorGroup]]
    # How many smaller groups were left out.
    more_groups: Public[int]
    failures: Public[int]
    # If there are older failures, when the first of these ended.
    reached: Public[Moment | None]


class _Sum(NamedTuple):
    jobs: int
    first_at: datetime
    last_at: datetime


def grouped(
    cluster: ClusterConfig,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    thorough: bool = False,
    payloads: bool = False,
) -> Errors:
    """The largest groups, the latest first. A cause is payload, so without `payloads` they are by name alone."""
    failed = jobs.with_status(cluster, Job.Status.FAILED).filter(within("finished_at", since, until))
    most = MOST_READ if thorough else USUALLY_READ
    with time_limit(cluster.database):
        ends = list(failed.order_by("-finished_at").values_list("finished_at", flat=True)[most - 1 : most + 1])
        # Jobs that ended together stay together, so that the next page can begin at a time.
        reached = ends[0] if len(ends) > 1 else None
        sums = _sums(failed.filter(finished_at__gte=reached) if reached else failed, payloads)
        largest = sorted(sums, key=lambda key: (sums[key].jobs, sums[key].last_at), reverse=True)[:MOST_GROUPS]
        examples = _examples(failed, {key: sums[key].last_at for key in largest}, payloads)
    groups = []
    for name, cause in sorted(largest, key=lambda key: sums[key].last_at, reverse=True):
        count, first_at, last_at = sums[name, cause]
        example = examples.get((name, cause))
        group = ErrorGroup(name=name, count=count, first_at=iso(first_at), last_at=iso(last_at), example=example)
        groups.append(group | {"cause": cause} if payloads else group)
    failures = sum(one.jobs for one in sums.values())
    return {"groups": groups, "more_groups": len(sums) - len(groups), "failures": failures, "reached": iso(reached)}


def _sums(failed: QuerySet[Job], payloads: bool) -> dict[tuple[str, str], _Sum]:
    start = Left("error", causes.READ) if payloads else Value("")
    rows = failed.values_list("name", start).annotate(Count("name"), Min("finished_at"), Max("finished_at"))
    sums: dict[tuple[str, str], _Sum] = {}
    for name, error, count, first_at, last_at in rows:
        key = name, causes.cause_of(error) if payloads else ""
        known = sums.get(key) or _Sum(0, first_at, last_at)
        sums[key] = _Sum(known.jobs + count, min(known.first_at, first_at), max(known.last_at, last_at))
    return sums


def _examples(
    failed: QuerySet[Job], latest: dict[tuple[str, str], datetime], payloads: bool
) -> dict[tuple[str, str], JobSummary]:
    found = failed.filter(finished_at__in=set(latest.values())).only(*jobs.SUMMARY_FIELDS).order_by("finished_at")
    by_key = {(job.name, causes.cause_of(job.error) if payloads else ""): job for job in found[:USUALLY_READ]}
    return dict(zip(by_key, job_list.summaries(list(by_key.values()), payloads=payloads), strict=True))
