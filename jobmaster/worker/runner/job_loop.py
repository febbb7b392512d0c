"""The one event loop of a process's async jobs, so that a module's client serves them all. It has its own thread."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync

from jobmaster.worker.runner.attribution import active_attempt, current_attempt

# Shared jobs on several threads may be the first to need it.
_making_the_loop = threading.Lock()


def run(main: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """What it passes to `sync_to_async`, as Django's async ORM does, runs on this thread and so on its connections."""
    # This is where `async_to_sync` looks for a loop, before it makes one that lasts for a single call.
    known, pid = vars(SyncToAsync.threadlocal), os.getpid()
    before = dict(known)
    with _making_the_loop:
        loop = _loop_of(pid)
    known.update(main_event_loop=loop, main_event_loop_pid=pid, task_context=None)
    try:
        return async_to_sync(main)()
    finally:
        known.clear()
        known.update(before)


async def cancel_leftovers(patience: float) -> bool:
    """Cancel the tasks that the current attempt has left. Returns whether they have ended."""
    loop, attempt = asyncio.get_running_loop(), current_attempt()
    deadline = loop.time() + patience

    def is_left(task: asyncio.Task[Any]) -> bool:
        owner = getattr(task, "attempt", None)
        return task is not asyncio.current_task() and (owner is None or owner is attempt or owner.is_over)

    # One may start another as it ends.
    while left := list(filter(is_left, asyncio.all_tasks())):
        for task in left:
            task.cancel()
        _, still_running = await asyncio.wait(left, timeout=max(0, deadline - loop.time()))
        if still_running or loop.time() > deadline:
            return not any(map(is_left, asyncio.all_tasks()))
    return True


class _Task(asyncio.Task[Any]):
    def __init__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> None:
        self.attempt = current_attempt()
        super().__init__(coroutine, loop=loop, **options)


def log_error(loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    """A task's unread exception is logged when the task is collected, which may be during another job."""
    context = contextvars.copy_context()
    if future := details.get("task") or details.get("future"):
        context.run(active_attempt.set, getattr(future, "attempt", None))
    context.run(loop.default_exception_handler, details)


@cache
def _loop_of(_pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_Task)
    loop.set_exception_handler(log_error)

    def keep_running() -> None:
        active_attempt.set(None)
        asyncio.set_event_loop(loop)
        # A job may stop the loop, and asyncio lets these two out of any task.
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=keep_running, name="jobmaster async jobs", daemon=True).start()
    return loop
