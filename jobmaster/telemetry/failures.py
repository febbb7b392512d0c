"""Telling `logging` of failed attempts, so that Sentry and mail_admins see the final ones as errors."""

import logging

from jobmaster.values.attempts import Assignment
from jobmaster.values.text import one_line

logger = logging.getLogger("jobmaster")


def log_failed_attempt(job: Assignment, error: str, *, is_final: bool, exception: BaseException | None = None) -> None:
    logger.log(
        logging.ERROR if is_final else logging.WARNING,
        "%s %s failed for good on attempt %d: %s" if is_final else "%s %s failed on attempt %d and will be retried: %s",
        job.name,
        job.id,
        job.attempt,
        one_line(error),
        exc_info=exception,
        extra={"job_id": job.id, "job_name": job.name, "attempt": job.attempt},
    )
