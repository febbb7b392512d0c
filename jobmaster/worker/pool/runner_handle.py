"""The supervisor's side of a runner that has one job at a time: what it has been given, and stopping it."""

import math
import os
import signal
import time
from collections import deque
from contextlib import suppress
from typing import Any

from jobmaster.values.attempts import Claim, Ending, LogLine, Origin, Outcome
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.runner_process import UNRESPONSIVE, RunnerOwner, RunnerProcess, died, timed_out
from jobmaster.worker.runner.forkserver import ForkServer
from jobmaster.worker.runner.protocol import STOP_SIGNAL, TICKET, TIMEOUT_SIGNAL, Message, pack, start_by

# A job that has run this long is slow: what waits behind it is taken back.
SLOW = 0.02


class RunnerHandle(RunnerProcess):
    def __init__(self, owner: RunnerOwner, loop: EventLoop, forkserver: ForkServer) -> None:
        super().__init__(owner, loop, forkserver, RunnerKind.EXCLUSIVE)
        # The first has begun, or is about to.
        self.jobs: deque[Claim] = deque()
        self._waiting_since = 0.0
        self._stop: tuple[str, str] | None = None
        self._early_outcome: Outcome | None = None
        # Successes that were told by their tickets, and that the runner has yet to mention.
        self._inferred = 0

    @property
    def is_available(self) -> bool:
        """It is idle, or going through jobs quickly."""
        is_on_slow_job = self.jobs and (not self._tickets_are_out or self._waiting_since)
        return bool(self._pid) and not (self._stop or self.is_reserved or self._gone_at or is_on_slow_job)

    def give(self, claims: list[Claim], origin: Origin) -> None:
        # Until its outcome says better, a job is taken to begin when it is given, or when the one before it ends.
        now = time.monotonic()
        for claim in claims:
            claim.started_at = now
        self.jobs += claims
        first = self._next_ticket
        jobs, tokens = pack([claim.job for claim in claims]), [claim.token for claim in claims]
        self._send((tuple(origin), first, jobs, tokens, start_by(claims)))
        self._next_ticket += len(claims)
        self._issue(range(first, self._next_ticket))

    def take_back(self) -> None:
        """Return to the owner every job that has not begun. Those left have."""
        if self._tickets_are_out:
            self._return_last(len(self._take_tickets()) // TICKET.size)
            self._waiting_since = 0
            self._end_all_but_the_last()

    def _end_all_but_the_last(self) -> None:
        """All its jobs have begun, so only the last can still be running. Those that are not heard of were quick."""
        while len(self.jobs) > 1 and self._read():
            pass
        if (count := len(self.jobs) - 1) > 0:
            self._hear([(Message.SUCCEEDED, [(self.jobs[0].started_at,) * 2] * count)])
            self._inferred += count

    def _return_last(self, number: int) -> None:
        if unstarted := [self.jobs.pop() for _ in range(number)]:
            self.owner.returned(unstarted[::-1])

    def _hear(self, messages: list[Any]) -> None:
        jobs = self.jobs
        done: list[Claim] = []
        for message in messages:
            kind = message[0]
            if kind == Message.SUCCEEDED:
                done += self._take_successes(message[1])
            elif kind == Message.DONE and self._stop:
                # Its children, its threads and their statements have yet to end.
                jobs[0].started_at, self._early_outcome = message[1], Outcome(*message[3:])
                self._kill_at = 0
            elif kind == Message.DONE:
                claim = jobs.popleft()
                claim.started_at, claim.finished_at = message[1:3]
                claim.ending, claim.result, claim.error, claim.traceback, claim.delay = message[3:]
                self._early_outcome = None
                if jobs:
                    jobs[0].started_at = max(jobs[0].started_at, claim.finished_at)
                done.append(claim)
            elif kind == Message.ENDED:
                self._early_outcome = Outcome(*message[1:])
            elif kind == Message.PROGRESS:
                jobs[0].progress = message[1]
                self.owner.has_news(jobs[0])
            elif kind == Message.LOG:
                jobs[0].logs.append(LogLine(*message[1:]))
                self.owner.has_news(jobs[0])
            else:
                self._hear_of_process(message)
        if done:
            self.active_at, self._waiting_since = done[-1].finished_at, 0
            self.owner.finished(done)

    def _take_successes(self, times: list[tuple[float, float]]) -> list[Claim]:
        times, self._inferred = times[self._inferred :], max(0, self._inferred - len(times))
        if not times:
            return []
        if self._stop:
            self._hear([(Message.DONE, *times[0], *Outcome(Ending.SUCCEEDED))])
            return []
        claims = [self.jobs.popleft() for _ in times]
        for claim, (started_at, finished_at) in zip(claims, times, strict=True):
            claim.started_at, claim.finished_at, claim.ending = started_at, finished_at, Ending.SUCCEEDED
        self._early_outcome = None
        if self.jobs:
            self.jobs[0].started_at = max(self.jobs[0].started_at, claims[-1].finished_at)
        return claims

    @property
    def next_look(self) -> float:
        """When `police` may next have something to do."""
        if self.is_dead:
            return math.inf
        if self._gone_at:
            return 0 if self._tickets_are_out else self._gone_at + self._time_to_end
        if self._stop:
            return self._kill_at
        if not self.jobs:
            return math.inf
        return self.jobs[0].started_at + SLOW + (0 if self._tickets_are_out else self.jobs[0].job.timeout)

    def police(self, now: float) -> None:
        if self.is_starting and now - self.active_at > self._time_to_start:
            self.kill()
        if now < self.next_look:
            return
        if self._gone_at and self._tickets_are_out:
            self.take_back()
        elif self._gone_at:
            self._kill_group()
            self.ended(-signal.SIGKILL)
        elif self._stop:
            # Even if the job has ended: it may have left children, or anything half done.
            self.kill()
        elif self._tickets_are_out:
            self._look_in(now)
        else:
            self.stop(self.jobs[0], Ending.TIMEOUT, timed_out(self.jobs[0]))

    def _look_in(self, now: float) -> None:
        """The job seems slow. It may also be that the runner has not got to it, or that its outcome is on the way."""
        tickets = self._take_tickets()
        unstarted = len(tickets) // TICKET.size
        if unstarted < len(self.jobs):
            self._waiting_since = 0
            self._return_last(unstarted)
            self._end_all_but_the_last()
        else:
            if self._waiting_since and now - self._waiting_since > UNRESPONSIVE:
                self._return_last(unstarted)
                self.kill()
                return
            self._return_last(unstarted - 1)
            first = TICKET.unpack_from(tickets)[0]
            self._issue(range(first, first + 1))
            self.jobs[0].started_at, self._waiting_since = now, self._waiting_since or now

    @property
    def slow_jobs(self) -> tuple[Claim, ...]:
        """The job that is known to have begun, and to take a while."""
        return (self.jobs[0],) if self.jobs and not self._tickets_are_out else ()

    def stop(self, claim: Claim | None, ending: str, error: str) -> None:
        """Raise inside the running job, if it is `claim` or no claim is given, and kill the runner after its grace."""
        if self._gone_at or self._stop:
            return
        self.take_back()
        self._read()
        if self.jobs and claim in (None, self.jobs[0]) and not self._gone_at:
            self._stop, self._kill_at = (ending, error), time.monotonic() + self.jobs[0].job.stop_grace
            with suppress(ProcessLookupError):
                os.kill(self._pid, TIMEOUT_SIGNAL if ending == Ending.TIMEOUT else STOP_SIGNAL)

    def _end_jobs(self, exit_code: int, now: float) -> None:
        for claim in self.jobs:
            is_overdue = self._gone_at - claim.started_at > claim.job.timeout + claim.job.stop_grace
            ending, error = (Ending.TIMEOUT, timed_out(claim)) if is_overdue else (Ending.CRASHED, died(exit_code))
            ending, error = self._stop or (ending, error)
            if outcome := self._early_outcome:
                claim.traceback = outcome.traceback
                if outcome.ending != Ending.INTERRUPTED:
                    ending, claim.result, error, _, claim.delay = outcome
            self.owner.finished([claim.end(ending, now, error)])
        self.jobs.clear()
