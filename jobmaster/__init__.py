"""Background jobs and cron schedules for Django. Importable before the app registry is ready."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobmaster import exceptions, signals
from jobmaster.api.context import JobContext, current_context
from jobmaster.api.definitions import JobDefinition, job
from jobmaster.api.facade import aenqueue, enqueue, get_job
from jobmaster.api.schedule_decorator import schedule
from jobmaster.exceptions import Fail, ReceiveTimeout, Retry, Snooze
from jobmaster.values.payload import Encrypted
from jobmaster.values.priority import Priority

__version__ = "0.2.0"
__all__ = [
    "Encrypted",
    "Fail",
    "JobContext",
    "JobDefinition",
    "Priority",
    "ReceiveTimeout",
    "Retry",
    "Snooze",
    "aenqueue",
    "current_context",
    "enqueue",
    "exceptions",
    "get_job",
    "job",
    "schedule",
    "signals",
]

if not TYPE_CHECKING:  # which would take any misspelt name for valid

    def __getattr__(name):
        """The public modules that need Django's apps or an optional package are imported on first use."""
        if name in ("admin", "backend", "models", "testing"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
