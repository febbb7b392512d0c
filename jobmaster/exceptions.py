"""The errors that jobmaster raises, and the exceptions with which a job steers its own outcome."""

from datetime import timedelta

from jobmaster.values.durations import Duration, parse_duration


class JobMasterError(Exception):
    """The base of every error that jobmaster raises."""


class UnknownJob(JobMasterError):
    """No definition has this name, or no job has this id."""


class InvalidPayload(JobMasterError):
    """The arguments do not fit the function, or would not come back intact."""


class PayloadTooLarge(InvalidPayload):
    """The payload is over the cluster's MAX_MESSAGE_BYTES."""


class CannotDecrypt(JobMasterError):
    """This process lacks the key of a secret argument, or the stored value is damaged."""


class InvalidOption(JobMasterError, ValueError):
    """An option of a definition or a call has a value that cannot be used."""


class PriorityDisabled(JobMasterError):
    """The cluster has no bucket for this priority."""


class ClusterArchived(JobMasterError):
    """The cluster is read-only history."""


class UnknownCluster(JobMasterError):
    """No cluster has this name."""


class InvalidSchedule(JobMasterError):
    """A schedule cannot be used. `field` names the part that is wrong, and `cause` says why."""

    def __init__(self, cause: str, field: str = "") -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.cause = cause
        self.field = field


class SchedulerDisabled(JobMasterError):
    """CRON.ENABLED is false in this process."""


class InvalidTransition(JobMasterError):
    """The job or schedule is not in a status that allows this, or the field is jobmaster's own."""


class InvalidStep(JobMasterError):
    """A step was used wrongly, or its value cannot be stored. It earns no retry."""


class ReceiveTimeout(JobMasterError):
    """The signal that `context.receive()` waited for did not come in time. It earns no retry."""


class Retry(Exception):
    """Raised in a job: end this attempt, spend a retry, and run again after `delay` or the usual back-off."""

    def __init__(self, reason: str = "", *, delay: Duration | None = None) -> None:
        super().__init__(reason)
        self.delay: timedelta | None = None if delay is None else parse_duration(delay)


class Snooze(Exception):
    """Raised in a job: run again after `delay`, without spending a retry."""

    def __init__(self, delay: Duration) -> None:
        self.delay = parse_duration(delay)
        super().__init__(self.delay)


class Resubmit(Snooze):
    """For integrations: a snooze after which the job has other columns. A `timeout` among them is in seconds."""

    def __init__(self, delay: Duration, columns: dict[str, object], reason: str) -> None:
        super().__init__(delay)
        self.columns, self.reason = columns, reason


class Fail(Exception):
    """Raised in a job: fail for good, whatever retries are left."""


class ExpectedFailure(Fail):
    """For integrations: a failure of which logs and error trackers are not told."""


# Trying again would only raise them again.
FINAL_ERRORS = (Fail, InvalidStep, ReceiveTimeout)


class JobSuspended(BaseException):
    """Raised inside a job that stops at a step, to go on later. `except Exception` lets it pass."""

    def __init__(self, step: str | None) -> None:
        super().__init__(f"suspended at {step!r}" if step else "handed over")
        self.step = step

    @classmethod
    def is_all_of(cls, error: BaseException) -> bool:
        """A task group raises it in a group."""
        if isinstance(error, BaseExceptionGroup):
            return all(map(cls.is_all_of, error.exceptions))
        return isinstance(error, cls)


class JobInterrupted(BaseException):
    """Raised inside a job that must stop. Not an `Exception`, so that `except Exception` lets it pass."""


class ClaimLost(JobInterrupted):
    """Raised inside a job that is no longer this worker's, when it tries to store something."""


class JobTimeout(JobInterrupted):
    """Raised inside a job that is past its timeout."""
