"""Sharing a worker's runners among the lanes of all its clusters.

Lanes share the cap evenly. One that has due work and no runner gets one beyond it, up to twice the cap, and past that
they take turns. Only lanes that have runners are looked at, so a lane that is idle or waiting costs nothing.
"""

import math
from collections import OrderedDict
from collections.abc import Callable

from jobmaster.process.troubles import Troubles
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.pool.dispatcher import Dispatcher, DispatcherOwner
from jobmaster.worker.pool.interface import Handle
from jobmaster.worker.pool.mixed_lanes import MixedLanes, even_shares
from jobmaster.worker.pool.runner_process import RunnerOwner
from jobmaster.worker.pool.runners import Runners
from jobmaster.worker.pool.shared_dispatcher import SharedDispatcher

# While others wait, a lane claims for this long. It keeps a runner until the jobs that it has begun are over.
TURN = 0.25


class Pool:
    def __init__(self, cap: int, new_runner: Callable[[RunnerOwner, RunnerKind], Handle], troubles: Troubles) -> None:
        self.cap = cap
        self.runners = Runners(new_runner, troubles)
        # Each since when. Those that wait are in the order of their turns.
        self.waiting: OrderedDict[Dispatcher, float] = OrderedDict()
        self._serving: dict[Dispatcher, float] = {}
        self._uncapped: list[Dispatcher] = []
        self._mixed = MixedLanes(self._serving, self.waiting)

    def add_lane(self, owner: DispatcherOwner, name: str, size: int, *, is_capped: bool) -> Dispatcher:
        size = min(size, self.cap) if is_capped else size
        lane = Dispatcher(owner, name, RunnerKind.EXCLUSIVE, size, self.runners, is_capped=is_capped)
        if not is_capped:
            self._uncapped.append(lane)
        return lane

    def add_kind(self, lane: Dispatcher, kind: RunnerKind) -> Dispatcher:
        """Another dispatcher for the same lane, for its shared jobs of this kind."""
        added = SharedDispatcher(lane.owner, lane.lane, kind, lane.size, self.runners, is_capped=lane.is_capped)
        added.siblings = [lane, *lane.siblings]
        for sibling in added.siblings:
            sibling.siblings.append(added)
        if not lane.is_capped:
            self._uncapped.append(added)
        return added

    def ask_for_turn(self, lane: Dispatcher, now: float) -> None:
        if lane in self._serving:
            return
        if lane.siblings:
            self._mixed.outside.setdefault(lane)
        else:
            self.waiting.setdefault(lane, now)

    def lanes_of(self, owner: DispatcherOwner) -> list[Dispatcher]:
        """Those that have runners or jobs, or may have."""
        return [lane for lane in self._serving | self._mixed.outside if lane.owner is owner]

    def step(self, now: float) -> float:
        """Police the runners, and say how many each lane may have. Returns when to call again."""
        self.runners.police(now)
        for lane in list(self._serving):
            self._shrink(lane, self._mixed.demand(lane), now)
        while next_kind := self._mixed.next_in_turn():
            self.waiting[next_kind] = now
        self._admit(now)
        self._end_turns(now)
        self._share_out(now)
        self.runners.retire_idle(now, self.cap + sum(len(lane.runners) for lane in self._uncapped))
        return now + TURN / 5 if self.waiting or self._mixed.outside else math.inf

    @property
    def next_look(self) -> float:
        return min([runner.next_look for runner in self.runners.all], default=math.inf)

    @property
    def spare_time(self) -> float:
        """How long every busy runner can go on without being given more."""
        return min([lane.spare_time for lane in self._serving], default=math.inf)

    @property
    def is_idle(self) -> bool:
        return all(lane.is_idle for lane in self._serving)

    def _shrink(self, lane: Dispatcher, most: int, now: float) -> None:
        lane.allow(min(lane.allowance, most), now)
        if not lane.taken:
            del self._serving[lane]
            lane.turn_is_over = False
            if lane.has_due_work:
                self.ask_for_turn(lane, now)

    def _room(self) -> tuple[int, int]:
        """How many more runners there may be under the cap, and under the ceiling."""
        return (
            self.cap - sum([lane.taken for lane in self._serving if lane.is_capped]),
            self.runners.ceiling - sum([lane.taken for lane in self._serving]),
        )

    def _admit(self, now: float) -> None:
        """Give one runner to each lane that waits, in order, as far as twice the cap."""
        if not self.waiting:
            return
        under_cap, under_ceiling = self._room()
        while under_ceiling > 0:
            eligible = self.waiting if under_cap > -self.cap else (one for one in self._uncapped if one in self.waiting)
            if not (lane := next(iter(eligible), None)):
                return
            del self.waiting[lane]
            if lane.has_due_work:
                self._serving[lane], lane.allowance = now, 1
                under_cap, under_ceiling = under_cap - lane.is_capped, under_ceiling - 1

    def _end_turns(self, now: float) -> None:
        under_ceiling = self._room()[1]
        for lane, since in self._serving.items():
            is_in_the_way = under_ceiling < 0 or (bool(self.waiting) and (lane.is_capped or not under_ceiling))
            lane.turn_is_over = (is_in_the_way or self._mixed.is_in_the_way(lane)) and now - since > TURN

    def _share_out(self, now: float) -> None:
        shares = {lane: self._mixed.demand(lane) for lane in self._serving}
        shares |= even_shares({lane: demand for lane, demand in shares.items() if lane.is_capped}, self.cap)
        shares = even_shares(shares, self.runners.ceiling)
        # The ceiling has come down, so a lane that has no runner yet would get none.
        is_overdrawn = self._room()[1] < 0
        for lane, share in shares.items():
            self._shrink(lane, 0 if is_overdrawn and not lane.runners else share, now)
        under_cap, under_ceiling = self._room()
        for lane in self._serving:
            if (share := shares[lane]) > lane.allowance:
                taken = lane.taken
                in_lane = self._mixed.room(lane)
                more = max(0, min(share - taken, in_lane, under_ceiling, under_cap if lane.is_capped else share))
                lane.allowance = min(share, taken + more)
                under_cap, under_ceiling = under_cap - more * lane.is_capped, under_ceiling - more
