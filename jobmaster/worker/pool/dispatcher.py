"""One lane of one cluster: its claimed jobs of one kind, and the runners that it has borrowed for them."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Protocol

from jobmaster.values.attempts import Claim, Ending, Origin
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.pool.interface import Handle, Seat, is_busy
from jobmaster.worker.pool.prefetch import Prefetch
from jobmaster.worker.pool.runners import Runners

# A job that has waited this long without a runner in sight goes back, for another worker.
_STALE = 0.1
# After this long the process was frozen, and the job may be somebody else's.
_VERY_STALE = 3.0
_SLOWEST_DELIVERY = 1.0


class DispatcherOwner(Protocol):
    origin: Origin

    def has_due_work(self, lane: str, kind: RunnerKind) -> bool: ...
    def is_claiming(self, lane: str, kind: RunnerKind) -> bool: ...
    def record_starts(self, reserved: list[tuple[Claim, Seat]]) -> None: ...
    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None: ...
    def has_news(self, claim: Claim) -> None: ...
    def has_trouble(self, code: str, message: str, lane: str) -> None: ...


class Dispatcher:
    def __init__(
        self, owner: DispatcherOwner, lane: str, kind: RunnerKind, size: int, lender: Runners, *, is_capped: bool
    ) -> None:
        self.owner, self.lane, self.kind, self.size, self.is_capped = owner, lane, kind, size, is_capped
        # Those for the lane's other kinds of job, with which it shares its size.
        self.siblings: list[Dispatcher] = []
        # Its last claim found jobs, and may have left more.
        self.has_found_work = False
        self.runners: list[Handle] = []
        self.buffer: deque[Claim] = deque()
        # How many runners the pool allows it now. Any beyond them get no more jobs, and go back when they are idle.
        self.allowance = 0
        # Other lanes are waiting, so it claims no more.
        self.turn_is_over = False
        self._lender = lender
        self._prefetch = Prefetch()
        # How long its last claim went on after it had taken its jobs. Far from the database, that alone is too long.
        self._delivery_took = 0.0
        self._gathered: list[Claim] | None = None

    @contextmanager
    def gathering_outcomes(self) -> Iterator[None]:
        """They are passed on together at the end, which costs little more than passing on one."""
        gathered = self._gathered = []
        try:
            yield
        finally:
            self._gathered = None
            if gathered:
                self.finished(gathered)

    def finished(self, claims: list[Claim]) -> None:
        if self._gathered is not None:
            self._gathered += claims
            return
        self._prefetch.record(claims)
        self.owner.finished(
            claims, more_to_come=bool(self.buffer) or any(len(runner.jobs) > 1 for runner in self.runners)
        )

    def returned(self, claims: list[Claim]) -> None:
        # A start that is on record has to be undone before it can be recorded again.
        if recorded := [claim for claim in claims if claim.job.needs_recorded_start]:
            self.owner.finished([claim.end(Ending.UNSTARTED, time.monotonic()) for claim in recorded])
        self.buffer.extendleft([claim for claim in reversed(claims) if not claim.ending])

    def has_news(self, claim: Claim) -> None:
        self.owner.has_news(claim)

    def has_trouble(self, code: str, message: str) -> None:
        self.owner.has_trouble(code, message, self.lane)

    @property
    def is_idle(self) -> bool:
        return not self.buffer and not self._busy()

    @property
    def has_due_work(self) -> bool:
        return self.owner.has_due_work(self.lane, self.kind)

    @property
    def is_claiming(self) -> bool:
        return self.owner.is_claiming(self.lane, self.kind)

    @property
    def demand(self) -> int:
        """How many runners it could use."""
        if self.has_due_work and not self.turn_is_over and (self.has_found_work or not self.siblings):
            return self.size
        expected = self.allowance if self.is_claiming else 0
        return min(self.size, max(expected, self._busy() + len(self.buffer)))

    @property
    def taken(self) -> int:
        """How many runners it has or may count on."""
        return max(self.allowance, len(self.runners))

    def allow(self, allowance: int, now: float) -> None:
        self.allowance = allowance
        self.runners = [runner for runner in self.runners if not runner.is_dead]
        if (surplus := len(self.runners) - allowance) > 0:
            for runner in [runner for runner in self.runners if not is_busy(runner)][-surplus:]:
                self.runners.remove(runner)
                self._lender.put_back(runner)
        if not allowance:
            self.give_back(keep=0, now=now)

    @property
    def spare_time(self) -> float:
        """How long every busy runner can go on without being given more."""
        if self.buffer and self._free():
            return 0
        queued = [len(runner.jobs) - 1 for runner in self.runners if is_busy(runner) and not runner.slow_jobs]
        return self._prefetch.time_for(min(queued)) if queued else math.inf

    def _busy(self) -> int:
        return sum(map(is_busy, self.runners))

    def _free(self) -> int:
        """Runners without a job, counting those that it has yet to borrow."""
        return max(0, self.allowance - self._busy())

    def room(self, now: float, batch_size: int) -> int:
        """How many jobs to claim now."""
        if self.turn_is_over:
            return 0
        is_scouting = bool(self.siblings) and not self.has_found_work and not self.buffer
        return max(self._wanted(now, batch_size), is_scouting)

    def _wanted(self, now: float, batch_size: int) -> int:
        free, fed = self._free(), self.runners[: self.allowance]
        flowing = free + sum(1 for runner in fed if runner.is_reserved or (runner.jobs and runner.is_available))
        ahead = min(self._prefetch.look_ahead(flowing, now), 3 * batch_size)
        waiting = len(self.buffer) + sum(len(runner.jobs) - 1 for runner in fed if runner.jobs)
        room = free + ahead - waiting
        # Top up in large steps.
        return min(room, batch_size) if room > 0 and (room * 2 >= ahead or room >= batch_size) else 0

    def time_claim(self, took: float, delivery_took: float) -> None:
        self._prefetch.claim_took, self._delivery_took = took, min(delivery_took, _SLOWEST_DELIVERY)

    def take(self, claims: list[Claim], now: float) -> None:
        self.buffer += claims
        self.has_found_work = bool(claims) and self.has_due_work
        if not self.allowance and not self.siblings:
            self.give_back(keep=0, now=now)

    def dispatch(self, now: float) -> float:
        """Borrow the runners that the buffer needs, and give it out. Returns when to call again."""
        buffer = self.buffer
        if buffer and now - buffer[0].claimed_at > _STALE + self._delivery_took:
            # On a busy host quick jobs go stale while runners wait for them, and it would only claim them again.
            in_sight = self._free() + self._prefetch.about_to_start(self._free())
            self.give_back(keep=0 if now - buffer[0].claimed_at > _VERY_STALE else in_sight, now=now)
        if buffer:
            self._borrow()
            self._give_out()
        return now + _STALE / 4 if buffer else math.inf

    def _borrow(self) -> None:
        wanted = min(self.allowance, self._busy() + len(self.buffer))
        while len(self.runners) < wanted and (runner := self._lender.lend(self, self.kind)):
            self.runners.append(runner)

    def _give_out(self) -> None:
        buffer = self.buffer
        reserved: list[tuple[Claim, Seat]] = []
        available = sorted(
            (runner for runner in self.runners[: self.allowance] if runner.is_available),
            key=lambda runner: len(runner.jobs),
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
                runner.give(claims, self.owner.origin)
        if reserved:
            self.owner.record_starts(reserved)

    def give_back(self, *, keep: int, now: float) -> None:
        """Hand back the buffer beyond its first jobs."""
        surplus = [self.buffer.pop().end(Ending.UNSTARTED, now) for _ in range(len(self.buffer) - keep)]
        if surplus:
            self.owner.finished(surplus)

    def give_back_everything(self, now: float) -> None:
        for runner in self.runners:
            runner.take_back()
        self.give_back(keep=0, now=now)

    def drop(self, claims: set[Claim], ending: str, error: str, now: float) -> None:
        """Stop these jobs, or keep them from starting."""
        for runner in self.runners:
            if not claims.isdisjoint(runner.jobs):
                runner.take_back()
                for claim in claims.intersection(runner.jobs):
                    runner.stop(claim, ending, error)
        if unwanted := [claim.end(Ending.UNSTARTED, now) for claim in self.buffer if claim in claims]:
            self.buffer = deque(claim for claim in self.buffer if claim not in claims)
            self.owner.finished(unwanted)


def _may_be_queued(claim: Claim) -> bool:
    return not claim.job.needs_recorded_start
