"""One attempt at a task, with the context, signals and return value that Django promises."""

import asyncio
import functools
import inspect
import json
import logging
import traceback
from collections.abc import Callable
from typing import Any, cast

from asgiref.sync import sync_to_async
from django.db import transaction
from django.utils import timezone

from jobmaster.api import registry
from jobmaster.api.context import current_context
from jobmaster.api.facade import get_job
from jobmaster.api.signatures import signature_of
from jobmaster.backend import errors
from jobmaster.backend.framework import AnyTask, TaskContext, TaskResultStatus, signals
from jobmaster.backend.payloads import normalized
from jobmaster.backend.results import amend, result_of, task_as_enqueued
from jobmaster.exceptions import FINAL_ERRORS, JobInterrupted, JobSuspended, JobTimeout, Snooze
from jobmaster.values import bounds, payload, redaction, secret_args
from jobmaster.values.text import storable
from jobmaster.worker.runner.attribution import current_attempt


def job_function(task: AnyTask) -> Callable[..., Any]:
    """It has the task's signature. A coroutine stays one, so that a timeout can cancel it."""

    def run(*args: Any, **kwargs: Any) -> Any:
        attempt = TaskAttempt(task)
        if (running := current_attempt()) and running.atomic:
            # How it has ended is known only when its transaction has.
            running.atomic.on_failure = attempt.fail
            value = attempt.to_store(task.func(*attempt.with_context(args), **kwargs))
            finish = functools.partial(attempt.finish, TaskResultStatus.SUCCESSFUL, value)
            transaction.on_commit(finish, using=running.hold.database)
            return value
        try:
            value = attempt.to_store(task.func(*attempt.with_context(args), **kwargs))
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.finish(TaskResultStatus.SUCCESSFUL, value)
        return value

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(TaskAttempt)(task)
        try:
            value = attempt.to_store(await task.func(*attempt.with_context(args), **kwargs))
        except BaseException as error:
            await sync_to_async(attempt.fail)(error)
            raise
        await sync_to_async(attempt.finish)(TaskResultStatus.SUCCESSFUL, value)
        return value

    function: Any = functools.wraps(task.func)(run_async if inspect.iscoroutinefunction(task.func) else run)
    # A copy, since the very same object would look like one that wraps() had brought along.
    function.__signature__ = signature_of(task.func).replace()
    return cast(Callable[..., Any], function)


class TaskAttempt:
    """Signals are sent robustly: a receiver's fault must not decide how a task ends."""

    def __init__(self, declared: AnyTask) -> None:
        from jobmaster.store.cluster import clusters

        context = current_context()
        if context is None:
            raise RuntimeError(f"{declared.module_path} is not running as a job; use the task's call().")
        self._context = context
        self._job = job = get_job(context.job_id)
        self._max_result_bytes = clusters.get(job.cluster).max_message_bytes
        if job.status != "running":
            # The worker records this start a moment later.
            job.status, job.attempts, job.started_at = "running", context.attempt, timezone.now()
        self._result = result_of(task_as_enqueued(declared, job), job)
        self._sender = type(self._result.task.get_backend())
        signals.task_started.send_robust(self._sender, task_result=self._result)

    def with_context(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Django's context takes the place of jobmaster's."""
        return (TaskContext(task_result=self._result), *args[1:]) if self._result.task.takes_context else args

    def to_store(self, returned: object) -> Any:
        """In Django a value that cannot be stored fails the task. Keys become text, as in any JSON."""
        value = json.loads(json.dumps(normalized(returned, "result")))
        payload.check_size(payload.dumps(value, "result"), self._max_result_bytes, "the result's contents")
        return value

    def fail(self, error: BaseException) -> None:
        if not self._is_final(error):
            return
        job = self._job
        secrets = secret_args.secrets_of(registry.definitions[job.name].spec, job.args, job.kwargs, job.metadata)
        trace = storable(redaction.scrub("".join(traceback.format_exception(error)), secrets), bounds.TRACEBACK_LENGTH)
        self._result.errors.append(
            errors.StoredError(exception_class_path=errors.path_of(type(error)), traceback=trace)
        )
        self.finish(TaskResultStatus.FAILED)

    def _is_final(self, error: BaseException) -> bool:
        if isinstance(error, JobInterrupted | asyncio.CancelledError) and not isinstance(error, JobTimeout):
            # A worker that is shutting down hands back any job that may be repeated.
            return not self._job.max_retries
        if isinstance(error, Snooze) or JobSuspended.is_all_of(error):
            return False
        return isinstance(error, FINAL_ERRORS) or self._context.is_last_attempt

    def finish(self, status: TaskResultStatus, value: object = None) -> None:
        amend(self._result, status=status, finished_at=timezone.now(), _return_value=value)
        signals.task_finished.send_robust(self._sender, task_result=self._result)


def _is_about_another_task(record: logging.LogRecord) -> bool:
    """The worker reports its own jobs. Django's receivers would report a failure again, and with its secrets."""
    context = current_context()
    return not (context and isinstance(record.args, tuple) and record.args[:1] == (str(context.job_id),))


signals.logger.addFilter(_is_about_another_task)
