"""What `TASKS` points to."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured

from jobmaster.api import registry
from jobmaster.api.facade import get_job
from jobmaster.api.frames import hiding_arguments
from jobmaster.api.redefinition import Occasion, current_occasion
from jobmaster.backend import job_options, registration
from jobmaster.backend.framework import (
    AnyResult,
    AnyTask,
    BaseTaskBackend,
    InvalidTask,
    TaskResultDoesNotExist,
    signals,
    task_backends,
)
from jobmaster.backend.payloads import normalized
from jobmaster.backend.results import result_of, task_as_enqueued
from jobmaster.exceptions import InvalidOption, UnknownJob
from jobmaster.values.options import Options, clean_call_options
from jobmaster.values.spec import JobSpec


class JobMasterBackend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        if not isinstance(params.get("QUEUES", []), list | tuple | set | frozenset):
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['QUEUES']: must be a list of names; an empty one allows any")
        super().__init__(alias, params)
        self._job_options = job_options.read_options(alias, self.options)
        # They belong to a definition, and not to a call.
        self._of_definitions = {name: self._job_options.pop(name, False) for name in ("shared", "atomic")}

    def validate_task(self, task: AnyTask) -> None:
        """Django calls it as a task is defined, which is when a worker must learn of it."""
        super().validate_task(task)
        self._options_for(task)
        if not registration.is_registered(task):
            self._register(task)

    @classmethod
    def register_imported_tasks(cls) -> None:
        """For `registry.discover()`. A task declared for another backend can come here by `using(backend=...)`."""
        for task in registration.imported_tasks():
            if task.module_path not in registry.definitions:
                cls._register(task)

    @staticmethod
    def _register(task: AnyTask) -> None:
        task, options = registration.as_declared(task), job_options.NO_RETRIES
        if task.backend in task_backends.settings and isinstance(backend := task.get_backend(), JobMasterBackend):
            options = backend._job_options | backend._of_definitions | job_options.placement(task)
        occasion = current_occasion()
        if occasion.module != task.func.__module__:
            # It is being used, not defined: its module has run at some other time, perhaps before a reload.
            occasion = Occasion(task.func.__module__, object())
        registry.register(registration.TaskDefinition(task, options), occasion)

    def _options_for(self, task: AnyTask) -> Options:
        try:
            return clean_call_options(self._job_options | job_options.call_options(task))
        except InvalidOption as error:
            raise InvalidTask(f"{task.module_path}: {error}") from None

    @hiding_arguments
    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AnyResult:
        from jobmaster.store.jobs.enqueue import enqueue_one

        self.validate_task(task)
        # Without the definition's options, which may be those of another alias.
        declared = registry.definitions[task.module_path].spec
        spec = JobSpec(task.module_path, {"atomic": declared.atomic}, declared.signature)
        result = result_of(
            task, enqueue_one(spec, self._options_for(task), normalized(args, "args"), normalized(kwargs, "kwargs"))
        )
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        try:
            job = get_job(result_id)
        except UnknownJob as error:
            raise TaskResultDoesNotExist(str(error)) from None
        if job.name not in registry.definitions:
            registry.discover()
        if not (definition := registration.find(job.name)):
            raise TaskResultDoesNotExist(f"Job {job.pk} runs {job.name!r}, which is not a task that is imported here.")
        return result_of(task_as_enqueued(definition.task, job), job)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        if apps.is_installed("jobmaster"):
            return []
        hint = 'Add "jobmaster" to INSTALLED_APPS.'
        return [Error(f"TASKS[{self.alias!r}] needs the jobmaster app.", hint=hint, id="jobmaster.E003")]
