"""What runs outside the project's middleware, which may not call the task, or may swallow its retry.

It tells Celery at once, since middleware that passes over a task may well pass over `report_abort` too.
"""

from collections.abc import Callable
from typing import Any

from jobmaster.api.context import JobContext
from jobmaster.exceptions import FINAL_ERRORS
from jobmaster.integrations.celery.holding import Run, begun_runs, current_run
from jobmaster.worker.runner.attribution import current_attempt


def guard(context: JobContext, call_next: Callable[[], Any]) -> Any:
    runs: list[Run] = []
    begun_runs.set(runs)
    try:
        value = call_next()
    except FINAL_ERRORS as error:
        if not runs or runs[-1].retry:
            _report(error)
        raise
    finally:
        # Below async middleware it was set in a copy of this context.
        current_run.set(runs[-1] if runs else None)
    if not runs:
        _report(None)
    elif runs[-1].retry:
        raise runs[-1].retry
    return value


def _report(error: Exception | None) -> None:
    from jobmaster.integrations.celery.aborts import report_middleware

    # One that was told to stop has not ended by its middleware's choice.
    if (attempt := current_attempt()) and not attempt.stop:
        report_middleware(attempt.job.id, error)
