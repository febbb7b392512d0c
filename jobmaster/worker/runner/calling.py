"""Calling a job's function through its middleware. Any of them may be sync or async."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async

from jobmaster.api.context import JobContext
from jobmaster.api.registry import Definition
from jobmaster.api.sharing import capabilities
from jobmaster.worker.runner import job_loop

if TYPE_CHECKING:
    from jobmaster.worker.runner.attempt import Attempt

Chain = tuple[Callable[..., Any], ...]
# Sync middleware may lie between async middleware and an async job.
_is_awaiting = ContextVar("jobmaster_is_awaiting", default=False)


def through(
    attempt: "Attempt", definition: Definition, context: JobContext, args: Any, kwargs: Any, chain: Chain
) -> Any:
    if not chain:
        func = attempt.atomic.guarded(definition) if attempt.atomic else definition.func
        value = func(context, *args, **kwargs) if definition.takes_context else func(*args, **kwargs)
        if value is None or not inspect.iscoroutine(value):
            return value
    elif capabilities(chain[0]).is_sync:
        return chain[0](context, lambda passed=context: through(attempt, definition, passed, args, kwargs, chain[1:]))
    else:
        value = athrough(attempt, definition, context, args, kwargs, chain)
    return job_loop.run(partial(_await, attempt, value))


async def athrough(
    attempt: "Attempt", definition: Definition, context: JobContext, args: Any, kwargs: Any, chain: Chain
) -> Any:
    if not chain and definition.is_coroutine:
        func = definition.func
        return await (func(context, *args, **kwargs) if definition.takes_context else func(*args, **kwargs))
    if chain and capabilities(chain[0]).is_async:

        async def call_next(passed: JobContext = context) -> Any:
            return await athrough(attempt, definition, passed, args, kwargs, chain[1:])

        return await chain[0](context, call_next)
    return await sync_to_async(_back_on_its_thread)(attempt, definition, context, args, kwargs, chain)


def _back_on_its_thread(attempt: "Attempt", *call: Any) -> Any:
    """Below async middleware. Cancelling the task would not stop sync code."""
    cancel_task, attempt.cancel_task = attempt.cancel_task, None
    try:
        if attempt.stop:
            raise attempt.stop
        return through(attempt, *call)
    finally:
        attempt.cancel_task = cancel_task


async def _await(attempt: "Attempt", coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The loop is on another thread, where no signal can raise; a coroutine is stopped by cancelling it."""
    is_outermost = not _is_awaiting.get()
    token = _is_awaiting.set(True)
    task = asyncio.ensure_future(coroutine)
    attempt.cancel_task = partial(task.get_loop().call_soon_threadsafe, task.cancel)
    try:
        return await task
    finally:
        attempt.cancel_task = None
        _is_awaiting.reset(token)
        if is_outermost:
            attempt.has_left_tasks = not await job_loop.cancel_leftovers(attempt.job.stop_grace)
