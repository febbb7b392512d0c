"""All that the supervisor's process logs goes through this thread, since a handler may send mail or meet a full pipe.

So no lease and no timeout waits for a handler. If one is stuck, lines pile up to a bound and are then dropped.
"""

import logging
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from queue import SimpleQueue

from django.utils import timezone

from jobmaster.process.console import console
from jobmaster.store.jobs.settle import Settlement
from jobmaster.telemetry import failures, flushing
from jobmaster.values.attempts import Claim, Ending, Outcome
from jobmaster.values.durations import format_duration
from jobmaster.values.text import one_line

logger = logging.getLogger("jobmaster")

# More successes than this in one batch get a line for each name, not for each job.
_MOST_LINES = 10
# Records and outcomes.
_MOST_WAITING = 20_000
_STUCK_AFTER = 5.0
_TIME_TO_FLUSH = 3.0


class ConsoleThread:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[int, Callable[[], object]] | None] = SimpleQueue()
        self._counting = threading.Lock()
        self._waiting = self._dropped = 0
        # When the line that is being written was begun.
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="jobmaster console", daemon=True)
        self._thread.start()
        for one in (logger, console):
            one.filters.insert(0, self._divert)
        failures.hand_over = self._hand_over

    @property
    def is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > _STUCK_AFTER

    def tell_outcomes(self, settlement: Settlement) -> None:
        if settlement.stored:
            self._put(len(settlement.stored), partial(_tell, settlement.stored))

    def close(self) -> bool:
        """Wait for as long as it gets on. Returns whether all was written."""
        self._queue.put((0, partial(flushing.flush, _TIME_TO_FLUSH)))
        self._queue.put(None)
        failures.hand_over = None
        while self._thread.is_alive():
            if self.is_stuck:
                return False
            self._thread.join(0.05)
        for one in (logger, console):
            one.removeFilter(self._divert)
        return True

    def _hand_over(self, tell: Callable[[], None]) -> None:
        if threading.current_thread() is self._thread:
            self._busy_since = time.monotonic()
            tell()
        else:
            self._put(1, tell)

    def _divert(self, record: logging.LogRecord) -> bool:
        if threading.current_thread() is self._thread:
            self._busy_since = time.monotonic()
            return True
        self._put(1, partial(logging.getLogger(record.name).handle, record))
        return False

    def _put(self, weight: int, say: Callable[[], None]) -> None:
        with self._counting:
            if self._waiting >= _MOST_WAITING:
                self._dropped += weight
            else:
                self._waiting += weight
                self._queue.put((weight, say))

    def _run(self) -> None:
        while item := self._queue.get():
            weight, say = item
            self._busy_since = time.monotonic()
            _say_or_complain(say)
            with self._counting:
                self._waiting -= weight
                dropped, self._dropped = (0, self._dropped) if self._waiting else (self._dropped, 0)
            if dropped:
                message = "Logging could not keep up: %d line(s) and outcome(s) went untold."
                _say_or_complain(partial(logger.warning, message, dropped))
            self._busy_since = None


def _say_or_complain(say: Callable[[], object]) -> None:
    try:
        say()
    except Exception:
        # Logging itself is what failed.
        with suppress(Exception):
            print(f"jobmaster could not log a line:\n{traceback.format_exc()}", file=sys.stderr, flush=True)


def _tell(stored: dict[Claim, tuple[str, datetime | None]]) -> None:
    successes = [claim.job.name for claim in stored if claim.ending == Ending.SUCCEEDED]
    if len(successes) > _MOST_LINES:
        for name, count in Counter(successes).items():
            _say_or_complain(partial(console.info, "%s: %d succeeded", name, count))
        if len(successes) == len(stored):
            return
    for claim, (status, run_after) in stored.items():
        if claim.ending != Ending.SUCCEEDED or len(successes) <= _MOST_LINES:
            _say_or_complain(partial(_tell_one, claim, status, run_after))


def _tell_one(claim: Claim, status: str, run_after: datetime | None) -> None:
    job = claim.job
    say = partial(console.info, extra=failures.labels(job))
    if claim.ending == Ending.SUCCEEDED:
        took = format_duration(max(claim.finished_at - claim.started_at, 0.001), parts=2)
        say("%s %s succeeded in %s", job.name, job.id, took)
    # The runner has logged an exception itself.
    elif claim.ending in (Ending.TIMEOUT, Ending.CRASHED) or (
        claim.ending == Ending.INTERRUPTED and status == "failed"
    ):
        outcome = Outcome(claim.ending, error=claim.error, traceback=claim.traceback)
        failures.tell_failure(job, outcome, is_final=status == "failed")
    elif status == "cancelled":
        say("%s %s cancelled", job.name, job.id)
    elif claim.ending == Ending.SNOOZED and run_after:
        say("%s %s snoozed until %s", job.name, job.id, f"{timezone.localtime(run_after):%Y-%m-%d %H:%M:%S}")
    elif claim.ending == Ending.SUSPENDED:
        say("%s %s %s", job.name, job.id, f"suspended at {claim.result!r}" if claim.result else "handed over")
    elif claim.ending == Ending.INTERRUPTED:
        say("%s %s handed back: %s", job.name, job.id, one_line(claim.error))
