"""A worker's lanes in one cluster: which of them have due jobs, and claiming those jobs for their dispatchers.

A claim that fails costs every lane its turn, and so undoes the claims behind it. Lanes therefore ask for turns, and
claim, in the order of their last failures, those with none first. Otherwise one that always fails would stall the rest.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jobmaster.api import registry, sharing
from jobmaster.conf import get_settings
from jobmaster.process.presence import Presence
from jobmaster.process.role import Role
from jobmaster.process.troubles import Troubles
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.values.attempts import Claim, Claimant, Ending
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.database.claimer import Claimer
from jobmaster.worker.database.followers import Followers
from jobmaster.worker.database.poller import ClockReading, Findings
from jobmaster.worker.database.search import Found, search
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.pool.dispatcher import Dispatcher, DispatcherOwner
from jobmaster.worker.pool.pool import Pool

# A lane that has waited this long for a runner is a trouble.
_LONG_WAIT = 1.0
_MOST_LANES_NAMED = 20


class _Lane(NamedTuple):
    dispatcher: Dispatcher
    claimer: Claimer


class ClusterLanes:
    def __init__(
        self,
        owner: DispatcherOwner,
        role: Role,
        presence: Presence,
        pool: Pool,
        thread: DatabaseThread,
        claims: set[Claim],
        on_failure: Callable[[], None],
    ) -> None:
        """It adds to the owner's `claims` before any dispatcher hears of them. `on_failure` follows a failed claim."""
        self.followers = Followers()
        self.claims_under_way = 0
        self._owner, self._role, self._pool, self._thread = owner, role, pool, thread
        self._claims, self._on_failure = claims, on_failure
        self._settings = get_settings()
        self._claimant = Claimant(presence.worker.pk, frozenset(registry.definitions), self._settings.cron.enabled)
        self._shared_kinds, self._kinds_by_lane = sharing.shared_kinds(), sharing.kinds_by_lane()
        self._lanes: dict[tuple[str, RunnerKind], _Lane] = {}
        # Lanes whose claimers may be waiting to rewind, and those in which the last survey saw due jobs.
        self._resting: set[tuple[str, RunnerKind]] = set()
        self._seen_due: set[str] = set()
        self._reading: ClockReading | None = None

    def open(self, name: str) -> Dispatcher | None:
        """The dispatcher of a lane's jobs that run alone, unless this worker does not serve the lane."""
        role, key = self._role, (name, RunnerKind.EXCLUSIVE)
        if key not in self._lanes:
            if not (size := role.lanes.get(name, role.lanes.get("*"))):
                return None
            lane = self._pool.add_lane(self._owner, name, size, is_capped=name not in role.uncapped_lanes)
            self._lanes[key] = _Lane(lane, Claimer())
            for kind in self._kinds_by_lane.get(name, ()):
                self._sibling(lane, kind)
        return self._lanes[key].dispatcher

    def _sibling(self, lane: Dispatcher, kind: RunnerKind) -> Dispatcher:
        if (lane.lane, kind) not in self._lanes:
            self._lanes[lane.lane, kind] = _Lane(self._pool.add_kind(lane, kind), Claimer())
        return self._lanes[lane.lane, kind].dispatcher

    def claimer(self, lane: str, kind: RunnerKind) -> Claimer:
        return self._lanes[lane, kind].claimer

    @property
    def have_due_work(self) -> bool:
        return any(lane.claimer.has_due_work for lane in self._lanes.values())

    def wake(self, now: float, *, every_one: bool) -> float:
        """Ask the pool for a turn for each lane that has rested long enough. Returns when to call again."""
        again = math.inf
        for key in sorted(self._lanes if every_one else self._resting, key=lambda key: self.claimer(*key).failed_at):
            dispatcher, claimer = self._lanes[key]
            if (wake_at := claimer.wake(now)) == math.inf:
                self._resting.discard(key)
            if dispatcher.has_due_work:
                self._pool.ask_for_turn(dispatcher, now)
            again = min(again, wake_at)
        return again

    def hurry(self) -> None:
        for lane in self._lanes.values():
            lane.claimer.hurry()

    def hear_of_work(self, name: str, priority: int, *, from_the_start: bool) -> None:
        if lane := self.open(name):
            for one in (lane, *lane.siblings):
                self._lanes[name, one.kind].claimer.hear(priority, from_the_start=from_the_start)
                if one.has_due_work:
                    self._pool.ask_for_turn(one, time.monotonic())

    def hear_of_keyed_work(self, name: str, priority: int) -> None:
        if lane := self.open(name):
            for one in (lane, *lane.siblings):
                self._lanes[name, one.kind].claimer.keyed.hear(priority)
                self._resting.add((name, one.kind))

    def hear_of_survey(self, findings: Findings) -> None:
        if findings.reading:
            self._reading, self._seen_due = findings.reading, {name for name, _ in findings.due + findings.keyed_due}
        for name, priority in findings.due:
            self.hear_of_work(name, priority, from_the_start=True)
        for bucket in findings.keyed_due:
            self.hear_of_keyed_work(*bucket)

    def avoid_the_unfit(self, claims: list[Claim]) -> None:
        """Claim no more calls of a form that this worker's functions do not take."""
        call_forms = {claim.job.call_form for claim in claims if claim.ending == Ending.UNFIT}
        self._claimant = replace(self._claimant, unfit_call_forms=self._claimant.unfit_call_forms | call_forms)

    def note_long_waits(self, troubles: Troubles, now: float) -> None:
        waited_long = (lane for lane, since in self._pool.waiting.items() if now - since > _LONG_WAIT)
        names = [lane.lane for lane in waited_long if lane.owner is self._owner and lane.lane in self._seen_due]
        note = partial(troubles.note, "lane_waiting", lasts=2 * _LONG_WAIT)
        for name in names[:_MOST_LANES_NAMED]:
            note(f"The lane {name} has due jobs, and waits for a process. Add a worker, or raise MAX_PROCESSES.", name)
        if len(names) > _MOST_LANES_NAMED:
            note(f"{len(names) - _MOST_LANES_NAMED} more lane(s) wait for a process.")

    def claim(self, cluster: ClusterConfig, lanes: list[Dispatcher], now: float) -> None:
        """Begin a claim in each lane that has due jobs and room for them."""
        for lane in sorted(lanes, key=lambda lane: self.claimer(lane.lane, lane.kind).failed_at):
            self._claim(cluster, lane, now)

    def _claim(self, cluster: ClusterConfig, lane: Dispatcher, now: float) -> None:
        name, claimer = lane.lane, self._lanes[lane.lane, lane.kind].claimer
        if not lane.has_due_work or claimer.is_claiming:
            return
        batch_size = (self._settings.cron if name == CRON_LANE else self._settings.worker).claim_batch_size
        if not (room := lane.room(now, batch_size)):
            return
        plain, keyed = claimer.begin_claim(room), (claimer.keyed.quotas, claimer.keyed.served)
        followers = min(self.followers.worth_claiming, batch_size)
        claimant, held = self._claimant_for(lane), tuple(self._claims) if claimer.keyed.quotas else ()
        work = partial(search, cluster, claimant, name, plain, keyed, followers, claimer.keyed.extra, held)

        def take(claims: list[Claim], now: float) -> None:
            lane.take(self._pass_on_shared(lane, claims), now)

        def on_done(found: Found) -> None:
            self.claims_under_way -= 1
            claimer.end_claim(found.plain, found.plain_took, self._reading)
            # With its wait for the thread, which the other lanes' claims share.
            lane.time_claim(time.monotonic() - now, found.delivery_took)
            if found.keyed:
                claimer.end_keyed_claim(found.keyed, found.keyed_took, self._reading)
                self.followers.add(found.keyed.followers, take)
                self._claims.update(*found.keyed.followers)
            self._resting.add((name, lane.kind))
            self._claims.update(claims := found.claims)
            take(claims, time.monotonic())

        def on_failure() -> None:
            self.claims_under_way -= 1
            claimer.claim_failed()
            self._on_failure()

        self.claims_under_way += 1
        self._thread.ask(f"claim jobs in the lane {name}", work, on_done, on_failure)

    def _claimant_for(self, lane: Dispatcher) -> Claimant:
        if not lane.siblings:
            return self._claimant
        takes_shared = lane.kind != RunnerKind.EXCLUSIVE
        kinds = {one.kind for one in ([lane] if takes_shared else lane.siblings)}
        names = frozenset(name for name, kind in self._shared_kinds.items() if kind in kinds)
        return replace(self._claimant, shared_names=names, takes_shared=takes_shared)

    def _pass_on_shared(self, lane: Dispatcher, claims: list[Claim]) -> list[Claim]:
        """A lane that no shared job is defined for pays nothing for them, until one turns up. Returns the rest."""
        kinds = self._shared_kinds
        if lane.kind != RunnerKind.EXCLUSIVE or not kinds:
            return claims
        shared = [claim for claim in claims if claim.job.name in kinds and claim.job.may_share]
        for claim in shared:
            sibling = self._sibling(lane, kinds[claim.job.name])
            self.hear_of_work(lane.lane, claim.priority, from_the_start=True)
            self.hear_of_keyed_work(lane.lane, claim.priority)
            sibling.take([claim], time.monotonic())
        return [claim for claim in claims if claim not in shared] if shared else claims
