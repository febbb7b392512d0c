"""Which attempt the running code works for, also on the threads that a job starts and the pools that it uses."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobmaster.worker.runner.attempt import Attempt

active_attempt: "ContextVar[Attempt | None]" = ContextVar("jobmaster_attempt")


def current_attempt() -> "Attempt | None":
    """It may be over: a thread can outlive its job."""
    try:
        return active_attempt.get()
    except LookupError:
        return getattr(threading.current_thread(), "jobmaster_attempt", None)


@cache
def follow_threads() -> None:
    """Python hands no context to a new thread or to a pool's work, and has no hook for either."""
    plain_start, plain_submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start(thread: threading.Thread) -> None:
        if attempt := current_attempt():
            thread.jobmaster_attempt = attempt  # type: ignore[attr-defined]
        plain_start(thread)

    def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # A subclass may send the work to another interpreter.
        if type(pool).__name__ == "InterpreterPoolExecutor":
            return plain_submit(pool, work, *args, **kwargs)
        attempt = current_attempt()

        def run() -> Any:
            # It stays set for the future's callbacks.
            threading.current_thread().jobmaster_attempt = attempt  # type: ignore[attr-defined]
            active_attempt.set(attempt)
            return work(*args, **kwargs)

        return plain_submit(pool, run)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]
