"""One lane's slots, and the claimed jobs that wait for them."""

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Protocol

from jobmaster.attempts import Claim, Ending
from jobmaster.worker.pace import Pace
from jobmaster.worker.slot import Slot, SlotOwner

# A job that has waited this long without a slot in sight goes back, for another worker.
_STALE = 0.1
# After this long the process was frozen, and the job may be somebody else's.
_VERY_STALE = 3.0
_IDLE_RUNNER_LIFETIME = 60.0
_PAUSE_AFTER_FAILED_START = 1.0


class PoolOwner(Protocol):
    max_result_bytes: int

    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None: ...
    def has_news(self, claim: Claim) -> None: ...
    def record_starts(self, reserved: list[tuple[Claim, Slot]]) -> None: ...


class Pool:
    def __init__(self, owner: PoolOwner, size: int, new_slot: Callable[[SlotOwner], Slot], *, keep_warm: bool) -> None:
        self.slots: list[Slot] = []
        self.buffer: deque[Claim] = deque()
        self._owner = owner
        self._size = size
        self._new_slot = new_slot
        self._fewest_slots = size if keep_warm else 0
        self._pace = Pace()
        self._may_spawn_at = 0.0

    def finished(self, claims: list[Claim]) -> None:
        self._pace.record(claims)
        self._owner.finished(claims, more_to_come=bool(self.buffer) or any(len(slot.jobs) > 1 for slot in self.slots))

    def returned(self, claims: list[Claim]) -> None:
        if claims[0].job.needs_recorded_start:
            # Its start is on record, and has to be undone before it can be recorded again.
            self._owner.finished([claims.pop(0).end(Ending.UNSTARTED, time.monotonic())])
        self.buffer.extendleft(reversed(claims))

    def has_news(self, claim: Claim) -> None:
        self._owner.has_news(claim)

    @property
    def is_idle(self) -> bool:
        return not self.buffer and not any(slot.jobs or slot.is_reserved for slot in self.slots)

    @property
    def spare_time(self) -> float:
        """How long every busy runner can go on without being given more."""
        if self.buffer and self._free():
            return 0
        queued = [len(slot.jobs) - 1 for slot in self.slots if slot.is_reserved or (slot.jobs and not slot.slow_job)]
        return self._pace.time_for(min(queued)) if queued else math.inf

    def _free(self) -> int:
        """Slots without a job, counting those that have no process yet."""
        return self._size - sum(1 for slot in self.slots if slot.jobs or slot.is_reserved)

    def room(self, now: float, batch_size: int) -> int:
        """How many jobs to claim now."""
        free = self._free()
        flowing = free + sum(1 for slot in self.slots if slot.is_reserved or (slot.jobs and slot.is_available))
        ahead = min(self._pace.look_ahead(flowing, now), 3 * batch_size)
        waiting = len(self.buffer) + sum(len(slot.jobs) - 1 for slot in self.slots if slot.jobs)
        room = free + ahead - waiting
        # Top up in large steps.
        return min(room, batch_size) if room > 0 and (room * 2 >= ahead or room >= batch_size) else 0

    def police(self, now: float) -> None:
        for slot in list(self.slots):
            slot.police(now)
            is_idle = not slot.jobs and slot.is_available and now - slot.active_at > _IDLE_RUNNER_LIFETIME
            if is_idle and len(self.slots) > self._fewest_slots:
                slot.kill()
            if slot.is_dead:
                self.slots.remove(slot)
                if slot.is_starting:
                    self._may_spawn_at = now + _PAUSE_AFTER_FAILED_START

    def dispatch(self, now: float) -> float:
        """Give out the buffer, and start the runners that it needs. Returns when to call again."""
        buffer = self.buffer
        if buffer and now - buffer[0].claimed_at > _STALE:
            self.give_back(keep=0 if now - buffer[0].claimed_at > _VERY_STALE else self._free(), now=now)
        if buffer:
            self._give_out()
        starting = sum(1 for slot in self.slots if slot.is_starting)
        wanted = max(len(buffer) - starting, self._fewest_slots - len(self.slots))
        if now >= self._may_spawn_at:
            self.slots += [self._new_slot(self) for _ in range(min(wanted, self._size - len(self.slots)))]
        return now + _STALE / 4 if buffer else math.inf

    def _give_out(self) -> None:
        buffer, reserved = self.buffer, []
        available = sorted((slot for slot in self.slots if slot.is_available), key=lambda slot: len(slot.jobs))
        # One job for each idle slot comes first, even if its process is yet to start. Only the rest is queued up.
        free, depth = self._free(), self._pace.queue_depth
        for position, slot in enumerate(available):
            is_idle = not slot.jobs
            if not buffer or (not is_idle and len(slot.jobs) * 2 > depth):
                break
            free -= is_idle
            if buffer[0].job.needs_recorded_start:
                if is_idle:
                    slot.is_reserved = True
                    reserved.append((buffer.popleft(), slot))
                continue
            share = min(
                depth - len(slot.jobs), len(buffer) - free, math.ceil(len(buffer) / (len(available) - position))
            )
            claims = list(takewhile(_may_be_queued, islice(buffer, max(share, is_idle))))
            for _ in claims:
                buffer.popleft()
            if claims:
                slot.give(claims, self._owner.max_result_bytes)
        if reserved:
            self._owner.record_starts(reserved)

    def give_back(self, *, keep: int, now: float) -> None:
        """Hand back the buffer beyond its first jobs."""
        surplus = [self.buffer.pop().end(Ending.UNSTARTED, now) for _ in range(len(self.buffer) - keep)]
        if surplus:
            self._owner.finished(surplus)

    def give_back_everything(self, now: float) -> None:
        for slot in self.slots:
            slot.take_back()
        self.give_back(keep=0, now=now)

    def drop(self, claims: set[Claim], ending: str, error: str, now: float) -> None:
        """Stop these jobs, or keep them from starting."""
        for slot in self.slots:
            if not claims.isdisjoint(slot.jobs):
                slot.take_back()
                if slot.jobs and slot.jobs[-1] in claims:
                    slot.stop(slot.jobs[-1], ending, error)
        if unwanted := [claim.end(Ending.UNSTARTED, now) for claim in self.buffer if claim in claims]:
            self.buffer = deque(claim for claim in self.buffer if claim not in claims)
            self._owner.finished(unwanted)


def _may_be_queued(claim: Claim) -> bool:
    return not claim.job.needs_recorded_start
