"""What an agent says: the records that its own admin shows, and a little about where they are from."""

from typing import NotRequired, TypedDict

from jobmaster.monitoring.health import BriefHealth
from jobmaster.queries.errors import Errors
from jobmaster.queries.job_detail import JobDetail
from jobmaster.queries.job_list import Findings
from jobmaster.queries.jobs import Counts, JobSummary
from jobmaster.queries.lanes import LaneSummary
from jobmaster.queries.limits import Limits
from jobmaster.queries.logs import LogPage
from jobmaster.queries.records import Id, Public, Word
from jobmaster.queries.schedules import ListedSchedule, ScheduleDetail, ScheduleSummary
from jobmaster.queries.workers import WorkerSummary


class ClusterSummary(TypedDict):
    name: Public[str]
    mode: Public[Word]


class Vitals(TypedDict):
    """An agent's row on the fleet page."""

    health: Public[BriefHealth]
    clusters: Public[list[ClusterSummary]]
    counts: Public[Counts | None]


class Scope(TypedDict):
    cluster: Public[str]
    clusters: Public[list[ClusterSummary]]


class Overview(Scope):
    lanes: Public[list[LaneSummary]]
    counts: Public[Counts]
    coming: Public[list[ScheduleSummary]]


class Workers(Scope):
    lanes: Public[list[LaneSummary]]
    workers: Public[list[WorkerSummary]]


class Ruling(TypedDict):
    """The canonical name of a job, or of a schedule's job, and whether the agent would change it."""

    job_type: Public[str]
    may_change: Public[bool]


class RuledJob(JobSummary, Ruling): ...


class RuledJobDetail(JobDetail, Ruling): ...


class RuledSchedule(ListedSchedule, Ruling): ...


class RuledScheduleDetail(ScheduleDetail, Ruling): ...


class Jobs(Scope, Findings):
    jobs: Public[list[RuledJob]]


class ErrorGroups(Scope, Errors): ...


class FullLimits(Scope, Limits): ...


class Logs(Scope, LogPage): ...


class Schedules(Scope):
    cursor: Public[str | None]
    schedules: Public[list[RuledSchedule]]


class JobType(TypedDict):
    name: Public[str]
    parameters: Public[list[str]]
    has_secrets: NotRequired[Public[bool]]


class JobTypes(TypedDict):
    job_types: Public[list[JobType]]


class Changed(TypedDict):
    job: Public[Id | None]
    # What really came of it, such as "cancelled_again".
    effect: NotRequired[Public[Word]]
