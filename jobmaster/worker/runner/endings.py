"""The outcome that follows from what a job has returned or raised, and telling the project of it."""

import traceback
from typing import TYPE_CHECKING

from jobmaster.api.registry import Definition
from jobmaster.exceptions import FINAL_ERRORS, ClaimLost, ExpectedFailure, Fail, JobTimeout, Resubmit, Retry, Snooze
from jobmaster.store.jobs.atomic_attempt import CancelledInTime
from jobmaster.store.jobs.transitions import CANCELLED
from jobmaster.telemetry.attempts import conclusion_of
from jobmaster.telemetry.failures import labels, log_failure, tell_failure
from jobmaster.telemetry.masking import stand_in
from jobmaster.telemetry.observers import logger
from jobmaster.values import bounds, payload, redaction
from jobmaster.values.attempts import Ending, Outcome
from jobmaster.values.text import UNSTORABLE, one_line

if TYPE_CHECKING:
    from jobmaster.worker.runner.attempt import Attempt

# The supervisor puts its own reason in place of this, if it sent the signal.
SIGNALLED = "Its process was sent a signal to stop."


def success(attempt: "Attempt", value: object) -> Outcome:
    """The work is done, so a result that cannot be stored is no reason to do it again."""
    try:
        result = payload.dumps(value, "result")
        if attempt.declared_secrets:
            result = payload.dumps(redaction.scrubbed(payload.loads(result), attempt.declared_secrets))
        payload.check_size(result, attempt.origin.max_result_bytes, "its contents")
    except Exception as error:
        note = attempt.scrub(f"The result was not stored: {error}", bounds.ERROR_LENGTH)
        return Outcome(Ending.SUCCEEDED, error=note)
    return Outcome(Ending.SUCCEEDED, result)


def failure(attempt: "Attempt", definition: Definition, error: BaseException) -> Outcome:
    if isinstance(error, Resubmit) and not attempt.stop:
        reason = attempt.scrub(error.reason, bounds.ERROR_LENGTH)
        return Outcome(Ending.SNOOZED, payload.json_text(error.columns), reason, delay=error.delay.total_seconds())
    if isinstance(error, Snooze) and not attempt.stop:
        return Outcome(Ending.SNOOZED, delay=error.delay.total_seconds())
    trace = attempt.scrub("".join(traceback.format_exception(error)), bounds.TRACEBACK_LENGTH)
    if attempt.stop:
        return Outcome(Ending.INTERRUPTED, error=SIGNALLED, traceback=trace)
    if isinstance(error, CancelledInTime):
        return Outcome(Ending.CANCELLED, error=CANCELLED)
    if isinstance(error, ClaimLost):
        return Outcome(Ending.INTERRUPTED, error="Its claim was taken away.", traceback=trace)
    summary = str(error) if isinstance(error, Fail) else "".join(traceback.format_exception_only(error)).strip()
    summary = attempt.scrub(summary or "Fail", bounds.ERROR_LENGTH)
    if isinstance(error, Retry):
        delay = None if error.delay is None else error.delay.total_seconds()
        return Outcome(Ending.ERROR, error=summary, traceback=trace, delay=delay)
    earns_retry = not isinstance(error, FINAL_ERRORS) and definition.is_worth_retrying(error)
    return Outcome(Ending.ERROR if earns_retry else Ending.FATAL, error=summary, traceback=trace)


def conclude(attempt: "Attempt", outcome: Outcome) -> None:
    """Tell the project of an outcome, while the exception is live. It is needed if there is an error or a watch.

    Call it in the attempt's context or a copy, once the connections are tidy. It may block. A timeout is
    logged by the supervisor, since this process may not live to.
    """
    timed_out = isinstance(attempt.stop, JobTimeout)
    job, exception = attempt.job, attempt.exception
    if outcome.ending == Ending.INTERRUPTED:
        exception = attempt.stop or exception
    conclusion = conclusion_of(job, outcome, exception, timed_out=timed_out)
    if outcome.ending == Ending.FATAL and exception is None:
        # It was never called.
        tell_failure(job, outcome, is_final=True)
    elif outcome.ending in (Ending.ERROR, Ending.FATAL) and not isinstance(exception, ExpectedFailure):
        if attempt.watch:
            attempt.watch.raised(conclusion)
        log_failure(job, outcome.error, is_final=conclusion.word == "failed", exception=_for_logging(attempt))
    elif outcome.ending in (Ending.SUCCEEDED, Ending.UNFIT) and outcome.error:
        logger.warning("%s %s: %s", job.name, job.id, one_line(outcome.error), extra=labels(job))
    if attempt.watch:
        attempt.watch.finished(conclusion)
    if conclusion.word == "failed" or attempt.stop:
        attempt.flush()


def _for_logging(attempt: "Attempt") -> BaseException | None:
    """Secrets are masked in every record. Text that no log can hold is escaped here."""
    if attempt.exception and UNSTORABLE.search("".join(traceback.format_exception(attempt.exception))):
        return stand_in(attempt.exception, attempt.secrets)
    return attempt.exception


def without_our_frames(error: BaseException) -> BaseException:
    """A traceback should begin in the project's code."""
    frames, ours = error.__traceback__, (__package__, "jobmaster.integrations")
    while frames and frames.tb_next and str(frames.tb_frame.f_globals.get("__package__")).startswith(ours):
        frames = frames.tb_next
    return error.with_traceback(frames)
