"""Background jobs and cron schedules for Django. Importable before the app registry is ready."""

from jobmaster.context import JobContext, current_context
from jobmaster.definitions import JobDefinition, job
from jobmaster.exceptions import Fail, Retry, Snooze
from jobmaster.facade import aenqueue, enqueue, get_job
from jobmaster.priority import Priority
from jobmaster.schedule_decorator import schedule

__version__ = "0.1.0"
__all__ = [
    "Fail",
    "JobContext",
    "JobDefinition",
    "Priority",
    "Retry",
    "Snooze",
    "aenqueue",
    "current_context",
    "enqueue",
    "get_job",
    "job",
    "schedule",
]
