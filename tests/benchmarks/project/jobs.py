"""jobmaster's definitions, with default options unless one is what is measured."""

import logging
import time

from jobmaster import Fail, job
from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.work import write_entry

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)


@job
def noop(number):
    record_start(number)


@job
def write(number):
    write_entry(number)


@job
def sleep(number, seconds):
    record_start(number)
    if seconds:
        time.sleep(seconds)


@job(name="filler")
def filler(text=""):
    """For rows that only take up room. They have no number, and the check that every job ran once passes them over."""


@job
def refuse():
    raise Fail("refused")


@job(max_retries=0)
def once(number):
    record_start(number)


@job
def talk(number):
    record_start(number)
    logger.info("Working on %d", number)
    return {"number": number, "sent": True}


@job
def keyed(number, key):
    record_start(number)
