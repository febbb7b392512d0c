"""Telling Celery of an end that its tracer has not seen, as its own worker would."""

from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError

from jobmaster.integrations.celery.requests import Request
from jobmaster.telemetry.observers import logger
from jobmaster.values.attempts import Ending


def error_for(ending: str, error: str, timeout: float) -> Exception:
    exception: Exception = TimeLimitExceeded(timeout) if ending == Ending.TIMEOUT else WorkerLostError(error)
    return exception


def ignores_result(task: Any, request: Request) -> bool:
    by_call = request.get("ignore_result")
    return bool(task and task.ignore_result if by_call is None else by_call)


def _stores_errors(task: Any, request: Request) -> bool:
    return not ignores_result(task, request) or bool(task and task.store_errors_even_if_ignored)


def report_failure(app: Any, task: Any, given: Request, error: Exception) -> None:
    """`task` is None if this process lacks it."""
    request = Context(given)
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    backend = (task or app).backend
    backend.mark_as_failure(request.id, error, info.traceback, request, store_result=_stores_errors(task, given))
    if not task:
        return
    call = {"args": request.args, "kwargs": request.kwargs}
    task.request_stack.push(request)
    try:
        signals.task_failure.send(
            task, task_id=request.id, exception=error, traceback=error.__traceback__, einfo=info, **call
        )
        if isinstance(error, TimeLimitExceeded):
            task.on_failure(error, request.id, request.args, request.kwargs, info)
            task.after_return(states.FAILURE, error, request.id, request.args, request.kwargs, None)
    except Exception:
        # To try again would call the errbacks again.
        logger.exception("A handler of the task %s raised an exception.", task.name)
    finally:
        task.request_stack.pop()


def report_revoked(app: Any, task: Any, given: Request, reason: str, *, call_errbacks: bool) -> None:
    """Not `mark_as_revoked`, which would leave the rest of a chain pending for ever."""
    request = Context(given)
    (task or app).backend.mark_as_failure(
        request.id,
        TaskRevokedError(reason),
        request=request,
        store_result=_stores_errors(task, given),
        call_errbacks=call_errbacks,
        state=states.REVOKED,
    )
    terminated, expired = reason == "terminated", reason == "expired"
    signals.task_revoked.send(task, request=request, terminated=terminated, signum=None, expired=expired)
