"""Background jobs and cron schedules for Django. Importable before the app registry is ready."""

from jobmaster.api.context import JobContext, current_context
from jobmaster.api.definitions import JobDefinition, job
from jobmaster.api.facade import aenqueue, enqueue, get_job
from jobmaster.api.schedule_decorator import schedule
from jobmaster.exceptions import Fail, Retry, Snooze
from jobmaster.values.priority import Priority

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
