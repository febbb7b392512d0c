"""The life of a process that runs jobs, as the project's hooks, log handlers and observers need to hear of it."""

import logging
import threading
import time
from contextlib import suppress

from django.dispatch import Signal

from jobmaster import signals
from jobmaster.telemetry import flushing, listeners, observers
from jobmaster.telemetry.observers import logger

# The seconds that a runner has for `started` and for `stopping`.
TIME_TO_START, TIME_TO_STOP = 60.0, 5.0
# For integrations, in a worker's supervisor. Its `phase` is starting (before the fork), ready, stopping or stopped.
worker_changed = Signal()
# These libraries start their threads again by themselves.
_SELF_REVIVING = ("sentry", "Otel", "QueueFeederThread")


def before_fork() -> None:
    """In the supervisor, which then calls `after_fork`."""
    listeners.stop_for_fork()


def after_fork() -> None:
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    names = sorted(thread.name for thread in others if not thread.name.startswith(_SELF_REVIVING))
    listeners.restart()
    if names:
        logger.warning(
            "These threads will not exist in the processes that run jobs: %s. "
            "If jobs need one, start it in a receiver of jobmaster.signals.process_started.",
            ", ".join(names),
        )


def started() -> None:
    """In a new runner, before it notes the state that each job is to find."""
    listeners.restart_in_runner()
    for observer in observers.active():
        with observers.harmless():
            observer.after_fork()
    signals.process_started.send_robust(None)


def stopping() -> None:
    """In a runner that is about to exit. The caller sees to it that the process dies after TIME_TO_STOP."""
    deadline = time.monotonic() + TIME_TO_STOP
    signals.process_stopping.send_robust(None)
    flushing.flush(deadline - time.monotonic() - 0.5)
    # A runner skips Python's own exit, at which handlers write out what they have buffered.
    with suppress(Exception):
        logging.shutdown()
