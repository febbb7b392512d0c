"""From a backend's OPTIONS and a task's attributes to the options of a job."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from jobmaster.backend.framework import AnyTask
from jobmaster.conf import readers
from jobmaster.values.atomicity import clean_databases
from jobmaster.values.options import Options, delays_in_seconds, timeout_seconds
from jobmaster.values.priority import Priority

# Django's tasks do not expect to run twice.
NO_RETRIES: Options = {"max_retries": 0}
# Where a job's metadata keeps what its columns cannot say of the task.
METADATA_KEY = "django_task"

_READERS: dict[str, readers.Reader[Any]] = {
    "ATOMIC": lambda given: given if given is False else clean_databases(given, None, is_async=False)["atomic"],
    "CLUSTER": readers.name,
    "MAX_RETRIES": readers.integer(0),
    "RETRY_DELAY": delays_in_seconds,
    "SHARED": readers.boolean,
    "TIMEOUT": timeout_seconds,
}
_EXTREME_PRIORITY = 50


def read_options(alias: str, given: object) -> Options:
    path = f"TASKS[{alias!r}]['OPTIONS']"
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{path}: must be a dict, not {type(given).__name__}")
    options = dict(NO_RETRIES)
    for key, value in given.items():
        name = str(key).strip().upper()
        try:
            if name not in _READERS:
                raise ValueError(f"unknown key; the keys are {', '.join(_READERS)}")
            if (clean := readers.optional(_READERS[name])(value)) is not None:
                options[name.lower()] = clean
        except ValueError as error:
            raise ImproperlyConfigured(f"{path}[{key!r}]: {error}") from None
    if options.get("shared") and not options["max_retries"]:
        cause = "needs MAX_RETRIES of 1 or more, since a neighbour's fault can make a shared task run again"
        raise ImproperlyConfigured(f"{path}['SHARED']: {cause}")
    return options


def placement(task: AnyTask) -> Options:
    return {"lane": task.queue_name, "priority": _level(task.priority)}


def _level(priority: int) -> Priority:
    if priority > 0:
        return Priority.CRITICAL if priority >= _EXTREME_PRIORITY else Priority.HIGH
    if priority < 0:
        return Priority.VERY_LOW if priority <= -_EXTREME_PRIORITY else Priority.LOW
    return Priority.MEDIUM


def call_options(task: AnyTask) -> Options:
    attributes = {"backend": task.backend, "priority": task.priority, "run_after": task.run_after}
    return placement(task) | {"run_after": task.run_after, "metadata": {METADATA_KEY: attributes}}
