from jobmaster.models.agent import Agent
from jobmaster.models.agent_request import AgentRequest
from jobmaster.models.applied_change import AppliedChange
from jobmaster.models.cluster import Cluster
from jobmaster.models.declaration import Declaration
from jobmaster.models.dependency import Dependency
from jobmaster.models.failure import Failure
from jobmaster.models.job import Job
from jobmaster.models.lane import Lane
from jobmaster.models.line import Line
from jobmaster.models.log import Log
from jobmaster.models.move import Move
from jobmaster.models.problem import Problem
from jobmaster.models.published_job import PublishedJob
from jobmaster.models.purge import Purge
from jobmaster.models.rate_use import RateUse
from jobmaster.models.schedule import Schedule
from jobmaster.models.tally import Tally
from jobmaster.models.worker import Worker

__all__ = [
    "Agent",
    "AgentRequest",
    "AppliedChange",
    "Cluster",
    "Declaration",
    "Dependency",
    "Failure",
    "Job",
    "Lane",
    "Line",
    "Log",
    "Move",
    "Problem",
    "PublishedJob",
    "Purge",
    "RateUse",
    "Schedule",
    "Tally",
    "Worker",
]
