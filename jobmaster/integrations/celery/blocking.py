"""Celery's calls block, in async code too. Django refuses a query on the thread of an event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from asgiref.sync import AsyncToSync
from django.db import connections

T = TypeVar("T")

# The sync thread may itself be waiting for this loop.
_PATIENCE = 1.0


def off_the_loop(work: Callable[[], T]) -> T:
    """Below `async_to_sync` it is done on the sync caller's thread, and so in its transaction."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _on_another_thread(work)
    return work()


def _on_another_thread(work: Callable[[], T]) -> T:
    context = contextvars.copy_context()
    if callers := getattr(AsyncToSync.executors, "current", None):
        future = None
        # It refuses if the caller has returned.
        with suppress(RuntimeError):
            future = callers.submit(context.run, work)
        if future and (wait([future], _PATIENCE).done or not future.cancel()):
            result: T = future.result()
            return result

    def work_and_close() -> T:
        try:
            return context.run(work)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work_and_close).result()
