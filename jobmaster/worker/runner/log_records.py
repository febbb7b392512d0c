"""What is done to each record that is made during a job, before any filter or handler sees it."""

import logging
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from jobmaster.api.context import current_context
from jobmaster.telemetry.failures import labels
from jobmaster.telemetry.masking import stand_in, without_secrets
from jobmaster.values import redaction
from jobmaster.worker.runner.attribution import current_attempt

_STANDARD = frozenset(vars(logging.makeLogRecord({})))


@cache
def label_and_mask_records() -> None:
    """Not by a record factory: beside one, `extra={"attempt": 2}` would raise, and its values could not be masked."""
    plain = logging.Logger.makeRecord

    @wraps(plain)
    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = plain(*args, **kwargs)
        if attempt := current_attempt():
            try:
                if secrets := attempt.secrets:
                    _mask(record, secrets)
            except Exception:
                # Logging must not raise in a job.
                blank = {"msg": "A line could not be masked, and is left out.", "args": (), "exc_info": None}
                vars(record).update(blank | dict.fromkeys(vars(record).keys() - _STANDARD))
            # A thread that has outlived its job may be working for any other.
            if not attempt.is_over or current_context():
                vars(record).update(labels(attempt.job) | vars(record))
        return record

    logging.Logger.makeRecord = make_record  # type: ignore[method-assign]


def _mask(record: logging.LogRecord, secrets: Collection[str]) -> None:
    message = None
    if isinstance(record.msg, dict):
        # From structlog, whose formatter would look up the exception for itself.
        found = {"exc_info": sys.exception()} if record.msg.get("exc_info") is True else {}
        record.msg = record.msg | found
    else:
        # One that cannot be formatted is for the handlers to complain of.
        with suppress(Exception):
            message = redaction.scrub(record.getMessage(), secrets)
    for name in ("msg", "args", *(vars(record).keys() - _STANDARD)):
        setattr(record, name, without_secrets(getattr(record, name), secrets))
    if message is not None and not _reads(record, message):
        record.msg, record.args = message, ()
    if record.exc_info and record.exc_info[1]:
        error = stand_in(record.exc_info[1], secrets)
        record.exc_info = (type(error), error, error.__traceback__)


def _reads(record: logging.LogRecord, message: str) -> bool:
    """A masked number no longer fits %d, and a secret may be put together from parts."""
    try:
        return record.getMessage() == message
    except Exception:
        return False
