"""The project's `QueueListener`s, whose threads a fork leaves behind."""

import logging
import queue
import threading
import time
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener
from typing import Any

# Those that were running when the worker forked.
_known: list[QueueListener] = []


def stop_for_fork() -> None:
    """So that no record is written by both processes, and no lock is copied while it is held."""
    # Nothing lists them, and only from Python 3.12 may a handler know its listener.
    owners = [getattr(getattr(thread, "_target", None), "__self__", None) for thread in threading.enumerate()]
    _known[:] = [owner for owner in owners if isinstance(owner, QueueListener)]
    for listener in _known:
        listener.stop()
    for handler in (*_attached_handlers(), *(one for listener in _known for one in listener.handlers)):
        with suppress(Exception):
            handler.flush()


def _attached_handlers() -> list[logging.Handler]:
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return [handler for logger in loggers for handler in getattr(logger, "handlers", ())]


def restart() -> None:
    for listener in _known:
        listener.start()


def restart_in_runner() -> None:
    for listener in _known:
        if not isinstance(listener.queue, queue.Queue):
            # One from `multiprocessing` shares a lock, which a killed runner could leave held for all.
            _replace_queue(listener)
    restart()


def _replace_queue(listener: QueueListener) -> None:
    own: queue.Queue[logging.LogRecord] = queue.Queue()
    for handler in _attached_handlers():
        if isinstance(handler, QueueHandler) and handler.queue is listener.queue:
            handler.queue = own
    listener.queue = own


def wait_until_empty(deadline: float) -> None:
    while any(_has_records(listener.queue) for listener in _known) and time.monotonic() < deadline:
        time.sleep(0.005)


def _has_records(records: Any) -> bool:
    if isinstance(records, queue.Queue):
        return bool(records.unfinished_tasks)
    return hasattr(records, "empty") and not records.empty()
