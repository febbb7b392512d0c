from jobmaster.models.agents import Agent, AgentRequest, AppliedChange
from jobmaster.models.clusters import Cluster, Lane, Move, Problem, PublishedJob, Purge, Worker
from jobmaster.models.forms import CountedBatch, SentForm
from jobmaster.models.history import Failure, Log, Tally
from jobmaster.models.jobs import Job
from jobmaster.models.labels import IdempotencyKey, Tag
from jobmaster.models.limits import RateUse, Waitlist
from jobmaster.models.links import Dependency, Reprieve
from jobmaster.models.schedules import Declaration, Schedule
from jobmaster.models.steps import Signal, Step

__all__ = [
    "Agent",
    "AgentRequest",
    "AppliedChange",
    "Cluster",
    "CountedBatch",
    "Declaration",
    "Dependency",
    "Failure",
    "IdempotencyKey",
    "Job",
    "Lane",
    "Log",
    "Move",
    "Problem",
    "PublishedJob",
    "Purge",
    "RateUse",
    "Reprieve",
    "Schedule",
    "SentForm",
    "Signal",
    "Step",
    "Tag",
    "Tally",
    "Waitlist",
    "Worker",
]
