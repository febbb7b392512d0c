"""Imported by a worker, for tests of its supervisor. LAB_MISHAP names what else is wrong in it."""

import errno
import logging
import os
import time

from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

logger = logging.getLogger(__name__)
_fork = os.fork


@job(max_retries=0)
def use_the_database(seconds=0):
    Note.objects.create()
    time.sleep(seconds)


@job
def log(text):
    Ledger().write("start", label=text)
    logger.warning(text)


@job
def log_a_price():
    logger.warning("5 €")


@job
def clean_up_slowly(seconds):
    try:
        Ledger().write("start", label=seconds)
        time.sleep(600)
    finally:
        time.sleep(seconds)
        Ledger().write("end", label=seconds)


def _fork_if_allowed():
    """Root is exempt from RLIMIT_NPROC."""
    if (Ledger().folder / "no-more-processes").exists():
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return _fork()


def _break_on_successes(record):
    if "succeeded" in record.msg:
        raise RuntimeError("a broken filter")
    return True


match os.environ.get("LAB_MISHAP"):
    case "fork":
        os.fork = _fork_if_allowed
    case "logging":
        logging.getLogger("jobmaster.console").addFilter(_break_on_successes)
