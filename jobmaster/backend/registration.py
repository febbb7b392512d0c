"""Tasks as registered definitions, so that a worker finds them by name and imports nothing to do so."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from jobmaster.api import registry
from jobmaster.api.definitions import JobDefinition
from jobmaster.backend.framework import AnyTask, InvalidTask, Task
from jobmaster.backend.running import job_function
from jobmaster.exceptions import InvalidOption
from jobmaster.values.options import Options


class TaskDefinition(JobDefinition[..., ..., Any]):
    """Its options serve schedules and calls by name. A task's own `enqueue()` brings those of its backend."""

    def __init__(self, task: AnyTask, options: Options) -> None:
        try:
            super().__init__(job_function(task), name=task.module_path, takes_context=task.takes_context, **options)
        except InvalidOption as error:
            raise InvalidTask(f"{task.module_path}: {error}") from None
        self.task = task


def find(name: str) -> TaskDefinition | None:
    definition = registry.definitions.get(name)
    return definition if isinstance(definition, TaskDefinition) else None


def is_registered(task: AnyTask) -> bool:
    known = find(task.module_path)
    if known is None and task.module_path in registry.definitions:
        raise InvalidTask(f"{task.module_path} is already the name of a job that is not a task.")
    return known is not None and known.task.func is task.func


def as_declared(task: AnyTask) -> AnyTask:
    """The task that the decorator made, if this one came from its `using()`."""
    declared = getattr(sys.modules.get(task.func.__module__), task.func.__name__, None)
    return declared if isinstance(declared, Task) and declared.func is task.func else task


def imported_tasks() -> Iterator[AnyTask]:
    """Django keeps no list of them. Lazy modules and lazy objects are left asleep."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            for value in list(object.__getattribute__(module, "__dict__").values()):
                if issubclass(type(value), Task):
                    yield value
