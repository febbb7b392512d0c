"""A task as a registered definition, under the task's name."""

import inspect
from collections.abc import Mapping
from typing import Any

from jobmaster.api.definitions import JobDefinition
from jobmaster.api.signatures import signature_of
from jobmaster.exceptions import InvalidOption
from jobmaster.integrations.celery import placement
from jobmaster.integrations.celery.guarding import guard
from jobmaster.integrations.celery.holding import current_run
from jobmaster.integrations.celery.running import TaskRunner
from jobmaster.values.options import refuse_endless_hold
from jobmaster.values.spec import ANY_ARGUMENTS, JobSpec

_NOT_FOR_TASKS = {
    "name": "give the task a name",
    "takes_context": "call jobmaster.current_context()",
    "retry_on": "use autoretry_for",
    "atomic": "a rollback would undo the task's stored failure and its errbacks, so turn it into a job",
}


class TaskSpec(JobSpec):
    """As under Celery, a call that does not fit fails when it runs. The signature serves keys and masking."""

    def _call_form(self, positional: int, keywords: tuple[str, ...]) -> int:
        return JobSpec(self.name, {}, ANY_ARGUMENTS).call_form(0, ("in an envelope",))


class TaskDefinition(JobDefinition[..., ..., Any]):
    opens_envelopes = True
    outermost = (guard,)

    def __init__(self, task: Any) -> None:
        self.task = task
        self.runner = runner = TaskRunner(task)

        def run(*args: Any, **kwargs: Any) -> Any:
            return runner.run(list(args), kwargs)

        run.__module__, run.__doc__ = type(task).__module__, task.__doc__
        run.__signature__ = _signature(task)  # type: ignore[attr-defined]
        try:
            super().__init__(run, name=task.name, **_own_options(task))
            # Those of `jobmaster=`, which win over what Celery says.
            self.own_options = self.spec.options
            self.spec = TaskSpec(self.name, placement.of_task(task) | self.own_options, self.spec.signature)
            refuse_endless_hold(self.spec.options)
        except InvalidOption as error:
            raise InvalidOption(f"The task {task.name}: {error}") from None

    def is_worth_retrying(self, error: BaseException) -> bool:
        """An error of which Celery knows is final. Any other is like a crash."""
        return not ((run := current_run.get()) and run.reported)


def _signature(task: Any) -> inspect.Signature:
    try:
        return signature_of(task.run)
    except (TypeError, ValueError):
        return ANY_ARGUMENTS


def _own_options(task: Any) -> dict[str, Any]:
    options = getattr(task, "jobmaster", None) or {}
    if not isinstance(options, Mapping):
        raise InvalidOption(f"jobmaster: must be a dict of options, not {type(options).__name__}")
    for name in options.keys() & _NOT_FOR_TASKS.keys():
        raise InvalidOption(f"{name} is not an option of a task; {_NOT_FOR_TASKS[name]}")
    if options.get("shared") and not options.get("max_retries", task.acks_late):
        raise InvalidOption("shared: needs acks_late=True, since a neighbour's fault can make a shared task run again")
    if options.get("shared") and (task.soft_time_limit or task.app.conf.task_soft_time_limit):
        raise InvalidOption("shared: a soft_time_limit cannot be raised in a thread")
    return dict(options)
