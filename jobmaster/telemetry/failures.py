"""Telling `logging` and the observers of failures. That of an attempt is told once: by its runner if the job raised."""

import contextvars
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from jobmaster.telemetry import flushing, observers
from jobmaster.telemetry.observers import Conclusion, logger
from jobmaster.values.attempts import Assignment, Outcome
from jobmaster.values.text import one_line

_FOR_GOOD = "%s %s failed for good on attempt %d: %s"
_FOR_NOW = "%s %s failed on attempt %d and will be retried: %s"

# Telling may wait for the network, so a supervisor puts here a way to have it done on another thread.
hand_over: Callable[[Callable[[], None]], None] | None = None


def labels(job: Assignment) -> dict[str, Any]:
    return {"job_id": job.id, "job_name": job.name, "attempt": job.attempt}


def log_failure(job: Assignment, error: str, *, is_final: bool, exception: BaseException | None = None) -> None:
    level, message = (logging.ERROR, _FOR_GOOD) if is_final else (logging.WARNING, _FOR_NOW)
    logger.log(level, message, job.name, job.id, job.attempt, one_line(error), exc_info=exception, extra=labels(job))


def tell_failure(job: Assignment, outcome: Outcome, *, is_final: bool) -> None:
    """For one that its runner has not told of, such as a timeout or a crash."""
    tell = partial(_tell, job, Conclusion(outcome, "failed" if is_final else "retried"))
    if hand_over:
        hand_over(tell)
    else:
        tell()


def _tell(job: Assignment, conclusion: Conclusion) -> None:
    is_final, watching = conclusion.word == "failed", observers.active()
    for observer in watching:
        with observers.harmless():
            contextvars.copy_context().run(observer.failed_elsewhere, job, conclusion)
    log_failure(job, conclusion.outcome.error, is_final=is_final)
    if is_final and watching:
        # Sentry drops what does not fit its short queue, and a vanished worker may have had hundreds of jobs.
        flushing.flush_in_passing()


def tell_trouble(purpose: str, cause: str, error: Exception | None) -> None:
    """A fault in jobmaster's own work, such as a duty's. The `error` is left out if it is the database's."""
    message = f"Trouble in {purpose}, will keep trying: {cause}"
    for observer in observers.active():
        with observers.harmless():
            observer.troubled(message, error)
    # Last, because Sentry would take the error for a duplicate once it had seen the line.
    logger.error("%s", message, exc_info=error)
