"""Finding, listing and showing schedules."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, NotRequired, TypedDict
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery

from jobmaster.cron import parse_zone
from jobmaster.exceptions import InvalidSchedule, JobMasterError
from jobmaster.models import Job, Schedule
from jobmaster.queries import jobs
from jobmaster.queries.payloads import Call, Masking
from jobmaster.queries.reading import COUNT_CAP, iso, page
from jobmaster.queries.records import NOT_SHARED, Id, Moment, Public, Shared, Word
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.dialects.by_key import in_index_order
from jobmaster.store.db.transactions import table
from jobmaster.store.schedules import foresight, quarantine, timings

# What a list can be filtered by.
STATUSES = (*Schedule.Status.values, "quarantined")
_HISTORY = 10
_COMING = 5


class ScheduleSummary(TypedDict):
    id: Public[Id]
    cluster: Public[str]
    name: Public[str]
    job_name: Public[str]
    status: Public[Word]
    cron: Public[str | None]
    match_both_days: NotRequired[Public[bool]]
    every: Public[str | None]
    description: Public[str | None]
    time_zone: Public[str]
    from_code: Public[bool]
    quarantine: Annotated[str | None, Shared(is_payload=True, stand_in=NOT_SHARED)]
    next_run_at: Public[Moment | None]
    last_run_at: Public[Moment | None]


class ListedSchedule(ScheduleSummary):
    # Of the latest run, which may have been a trigger. `last_run_at` is the latest instant that was fired.
    last_status: Public[Word | None]
    last_instant: NotRequired[Public[Moment | None]]


class SchedulePage(TypedDict):
    schedules: list[ListedSchedule]
    cursor: str | None


class ScheduleDetail(ScheduleSummary, Call):
    upcoming: Public[list[Moment]]
    history: Public[list[jobs.JobSummary]]


class UnfinishedRuns(TypedDict):
    count: int
    # If it has more jobs than were looked at: how many that was.
    among_latest: int | None


def of(cluster: ClusterConfig) -> QuerySet[Schedule]:
    return table(Schedule, cluster.database).filter(cluster=cluster.name).defer("args", "kwargs", "metadata")


def timed(cluster: ClusterConfig) -> QuerySet[Schedule]:
    """Those that will fire, the soonest first."""
    return of(cluster).filter(next_run_at__isnull=False, quarantine="", move_id__isnull=True).order_by("next_run_at")


def coming(cluster: ClusterConfig) -> list[ScheduleSummary]:
    return [summary(schedule, cluster) for schedule in timed(cluster)[:_COMING]]


def by_id(schedule_id: UUID | str) -> Schedule | None:
    try:
        pk = UUID(str(schedule_id))
    except ValueError:
        return None
    return next(filter(None, (table(Schedule, db).filter(pk=pk).first() for db in clusters.databases())), None)


def by_name(name: str, cluster_name: str | None = None) -> Schedule:
    """Without a cluster, in whichever has it. An archive's copy counts only when the archive is named."""
    open_clusters = [cluster for cluster in clusters.every().values() if not cluster.is_archived]
    scope = [clusters.get(cluster_name)] if cluster_name else open_clusters
    found = [row for cluster in scope for row in of(cluster).defer(None).filter(name=name.strip())]
    if not found:
        raise InvalidSchedule(f"There is no schedule {name!r:.200} in {', '.join(cluster.name for cluster in scope)}.")
    if len(found) > 1:
        raise InvalidSchedule(f"{name!r} is in {' and '.join(row.cluster for row in found)}; name the cluster.")
    return found[0]


def listing(
    cluster: ClusterConfig, *, status: str = "", search: str = "", take: int = 50, cursor: str | None = None
) -> SchedulePage:
    # Not a record of missed instants, which is no run.
    runs = Job.objects.filter(schedule_id=OuterRef("pk"), schedule__isnull=False, scheduled_for__isnull=False)
    latest = runs.order_by("-id")[:1]
    rows = of(cluster).annotate(
        last_status=Subquery(latest.values("status")), last_instant=Subquery(latest.values("scheduled_for"))
    )
    if status:
        rows = rows.exclude(quarantine="") if status == "quarantined" else rows.filter(status=status)
    if search := search.strip():
        rows = rows.filter(Q(name__icontains=search) | Q(job_name__icontains=search))
    found, following = page(rows, ("name",), take, cursor)
    return {"schedules": [_listed(row, cluster) for row in found], "cursor": following}


def _listed(row: Schedule, cluster: ClusterConfig) -> ListedSchedule:
    latest = vars(row)
    return {**summary(row, cluster), "last_status": latest["last_status"], "last_instant": iso(latest["last_instant"])}


def unfinished_runs(schedule: Schedule) -> UnfinishedRuns:
    """No index has all of them apart from its history, so only the latest part of that is read."""
    runs = table(Job, clusters.get(schedule.cluster).database).filter(schedule__isnull=False)
    # A range, because with = the primary key would have this order too.
    runs = runs.filter(schedule__gte=schedule.pk, schedule__lte=schedule.pk).order_by("-schedule_id", "-id")
    ends = in_index_order(runs.values_list("finished_at", flat=True)[: COUNT_CAP + 1])
    return {"count": ends[:COUNT_CAP].count(None), "among_latest": COUNT_CAP if len(ends) > COUNT_CAP else None}


def summary(schedule: Schedule, cluster: ClusterConfig) -> ScheduleSummary:
    zone = timings.zone_of(schedule, cluster)
    try:
        words = timings.timing_of(schedule, zone, schedule.created_at or datetime.now().astimezone()).describe()
    except JobMasterError:
        words = None
    return {
        "id": str(schedule.pk),
        "cluster": schedule.cluster,
        "name": schedule.name,
        "job_name": schedule.job_name,
        "status": str(schedule.status),
        "cron": schedule.cron or None,
        "match_both_days": schedule.match_both_days,
        "every": schedule.every or None,
        "description": words,
        "time_zone": zone,
        "from_code": schedule.from_code,
        "quarantine": quarantine.without_payload(schedule.quarantine) or None,
        "next_run_at": iso(schedule.next_run_at),
        "last_run_at": iso(schedule.last_run_at),
    }


def upcoming(schedule: Schedule, count: int = 5) -> list[str]:
    """In the schedule's own zone."""
    zone = parse_zone(timings.zone_of(schedule))
    instants = schedule.upcoming(count)
    if schedule.next_run_at:
        # One that cannot fire is told of by its quarantine.
        with suppress(JobMasterError):
            instants = foresight.next_runs(schedule, count)
    return [instant.astimezone(zone).isoformat() for instant in instants]


def detail(schedule: Schedule, *, payloads: bool = False) -> ScheduleDetail:
    cluster = clusters.get(schedule.cluster)
    brief = summary(schedule, cluster)
    runs = table(Job, cluster.database).filter(schedule_id=schedule.pk).only(*jobs.SUMMARY_FIELDS).order_by("-id")
    call = Call()
    if payloads:
        masking = Masking(schedule.job_name, schedule)
        call, brief["quarantine"] = masking.call(), masking.value(schedule.quarantine) or None
    return {
        **brief,
        "upcoming": upcoming(schedule) if brief["description"] and schedule.status != Schedule.Status.RETIRED else [],
        "history": [jobs.summary(job, payloads=payloads) for job in runs[:_HISTORY]],
        **call,
    }
