"""Saying what became of jobs. It has a thread of its own, since a log handler may send mail or meet a full pipe."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from django.utils import timezone

from jobmaster.process.console import console
from jobmaster.store.jobs.settle import Settlement
from jobmaster.telemetry.failures import log_failed_attempt
from jobmaster.values.attempts import Claim, Ending
from jobmaster.values.durations import format_duration
from jobmaster.values.text import one_line

# More successes than this in one batch get a line for each name, not for each job.
_MOST_LINES = 10


class ConsoleThread:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "jobmaster console")

    def say(self, line: str) -> None:
        self._thread.submit(console.info, "%s", line)

    def tell_outcomes(self, settlement: Settlement) -> None:
        self._thread.submit(_tell, settlement.stored)

    def close(self) -> None:
        self._thread.shutdown()


def _tell(stored: dict[Claim, tuple[str, datetime | None]]) -> None:
    successes = [claim for claim in stored if claim.ending == Ending.SUCCEEDED]
    if len(successes) > _MOST_LINES:
        for name, count in Counter([claim.job.name for claim in successes]).items():
            console.info("%s: %d succeeded", name, count)
    else:
        for claim in successes:
            took = format_duration(max(claim.finished_at - claim.started_at, 0.001), parts=2)
            console.info("%s %s succeeded in %s", claim.job.name, claim.job.id, took)
    if len(successes) < len(stored):
        for claim, (status, run_after) in stored.items():
            _tell_other(claim, status, run_after)


def _tell_other(claim: Claim, status: str, run_after: datetime | None) -> None:
    job = claim.job
    # The runner has logged an exception itself.
    if claim.ending in (Ending.TIMEOUT, Ending.CRASHED) or (claim.ending == Ending.INTERRUPTED and status == "failed"):
        log_failed_attempt(job, claim.error, is_final=status == "failed")
    elif status == "cancelled":
        console.info("%s %s cancelled", job.name, job.id)
    elif claim.ending == Ending.SNOOZED and run_after:
        console.info("%s %s snoozed until %s", job.name, job.id, f"{timezone.localtime(run_after):%Y-%m-%d %H:%M:%S}")
    elif claim.ending == Ending.INTERRUPTED:
        console.info("%s %s handed back: %s", job.name, job.id, one_line(claim.error))
