"""One lane's runners, and the claimed jobs that wait for them."""

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Protocol

from jobmaster.values.attempts import Claim, Ending
from jobmaster.worker.pool.prefetch import Prefetch
from jobmaster.worker.pool.runner_handle import RunnerHandle, RunnerOwner

# A job that has waited this long without a runner in sight goes back, for another worker.
_STALE = 0.1
# After this long the process was frozen, and the job may be somebody else's.
_VERY_STALE = 3.0
_IDLE_RUNNER_LIFETIME = 60.0
_PAUSE_AFTER_FAILED_START = 1.0


class PoolOwner(Protocol):
    max_result_bytes: int

    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None: ...
    def has_news(self, claim: Claim) -> None: ...
    def record_starts(self, reserved: list[tuple[Claim, RunnerHandle]]) -> None: ...


class Pool:
    def __init__(
        self, owner: PoolOwner, size: int, new_runner: Callable[[RunnerOwner], RunnerHandle], *, keep_warm: bool
    ) -> None:
        self.runners: list[RunnerHandle] = []
        self.buffer: deque[Claim] = deque()
        self._owner = owner
        self._size = size
        self._new_runner = new_runner
        self._fewest_runners = size if keep_warm else 0
        self._prefetch = Prefetch()
        self._may_spawn_at = 0.0

    def finished(self, claims: list[Claim]) -> None:
        self._prefetch.record(claims)
        self._owner.finished(
            claims, more_to_come=bool(self.buffer) or any(len(runner.jobs) > 1 for runner in self.runners)
        )

    def returned(self, claims: list[Claim]) -> None:
        if claims[0].job.needs_recorded_start:
            # Its start is on record, and has to be undone before it can be recorded again.
            self._owner.finished([claims.pop(0).end(Ending.UNSTARTED, time.monotonic())])
        self.buffer.extendleft(reversed(claims))

    def has_news(self, claim: Claim) -> None:
        self._owner.has_news(claim)

    @property
    def is_idle(self) -> bool:
        return not self.buffer and not any(runner.jobs or runner.is_reserved for runner in self.runners)

    @property
    def spare_time(self) -> float:
        """How long every busy runner can go on without being given more."""
        if self.buffer and self._free():
            return 0
        queued = [
            len(runner.jobs) - 1
            for runner in self.runners
            if runner.is_reserved or (runner.jobs and not runner.slow_job)
        ]
        return self._prefetch.time_for(min(queued)) if queued else math.inf

    def _free(self) -> int:
        """Runners without a job, counting those that have no process yet."""
        return self._size - sum(1 for runner in self.runners if runner.jobs or runner.is_reserved)

    def room(self, now: float, batch_size: int) -> int:
        """How many jobs to claim now."""
        free = self._free()
        flowing = free + sum(
            1 for runner in self.runners if runner.is_reserved or (runner.jobs and runner.is_available)
        )
        ahead = min(self._prefetch.look_ahead(flowing, now), 3 * batch_size)
        waiting = len(self.buffer) + sum(len(runner.jobs) - 1 for runner in self.runners if runner.jobs)
        room = free + ahead - waiting
        # Top up in large steps.
        return min(room, batch_size) if room > 0 and (room * 2 >= ahead or room >= batch_size) else 0

    def police(self, now: float) -> None:
        for runner in list(self.runners):
            runner.police(now)
            is_idle = not runner.jobs and runner.is_available and now - runner.active_at > _IDLE_RUNNER_LIFETIME
            if is_idle and len(self.runners) > self._fewest_runners:
                runner.kill()
            if runner.is_dead:
                self.runners.remove(runner)
                if runner.is_starting:
                    self._may_spawn_at = now + _PAUSE_AFTER_FAILED_START

    def dispatch(self, now: float) -> float:
        """Give out the buffer, and start the runners that it needs. Returns when to call again."""
        buffer = self.buffer
        if buffer and now - buffer[0].claimed_at > _STALE:
            self.give_back(keep=0 if now - buffer[0].claimed_at > _VERY_STALE else self._free(), now=now)
        if buffer:
            self._give_out()
        starting = sum(1 for runner in self.runners if runner.is_starting)
        wanted = max(len(buffer) - starting, self._fewest_runners - len(self.runners))
        if now >= self._may_spawn_at:
            self.runners += [self._new_runner(self) for _ in range(min(wanted, self._size - len(self.runners)))]
        return now + _STALE / 4 if buffer else math.inf

    def _give_out(self) -> None:
        buffer, reserved = self.buffer, []
        available = sorted(
            (runner for runner in self.runners if runner.is_available), key=lambda runner: len(runner.jobs)
        )
        # One job for each idle runner comes first, even if its process is yet to start. Only the rest is queued up.
        free, depth = self._free(), self._prefetch.queue_depth
        for position, runner in enumerate(available):
            is_idle = not runner.jobs
            if not buffer or (not is_idle and len(runner.jobs) * 2 > depth):
                break
            free -= is_idle
            if buffer[0].job.needs_recorded_start:
                if is_idle:
                    runner.is_reserved = True
                    reserved.append((buffer.popleft(), runner))
                continue
            share = min(
                depth - len(runner.jobs), len(buffer) - free, math.ceil(len(buffer) / (len(available) - position))
            )
            claims = list(takewhile(_may_be_queued, islice(buffer, max(share, is_idle))))
            for _ in claims:
                buffer.popleft()
            if claims:
                runner.give(claims, self._owner.max_result_bytes)
        if reserved:
            self._owner.record_starts(reserved)

    def give_back(self, *, keep: int, now: float) -> None:
        """Hand back the buffer beyond its first jobs."""
        surplus = [self.buffer.pop().end(Ending.UNSTARTED, now) for _ in range(len(self.buffer) - keep)]
        if surplus:
            self._owner.finished(surplus)

    def give_back_everything(self, now: float) -> None:
        for runner in self.runners:
            runner.take_back()
        self.give_back(keep=0, now=now)

    def drop(self, claims: set[Claim], ending: str, error: str, now: float) -> None:
        """Stop these jobs, or keep them from starting."""
        for runner in self.runners:
            if not claims.isdisjoint(runner.jobs):
                runner.take_back()
                if runner.jobs and runner.jobs[-1] in claims:
                    runner.stop(runner.jobs[-1], ending, error)
        if unwanted := [claim.end(Ending.UNSTARTED, now) for claim in self.buffer if claim in claims]:
            self.buffer = deque(claim for claim in self.buffer if claim not in claims)
            self._owner.finished(unwanted)


def _may_be_queued(claim: Claim) -> bool:
    return not claim.job.needs_recorded_start
