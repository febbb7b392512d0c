"""A worker's work in one cluster: finding, claiming and starting jobs, for as long as it has a lease."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from jobmaster import registry
from jobmaster.attempts import Claim, Ending
from jobmaster.conf import get_settings
from jobmaster.process.presence import Presence
from jobmaster.store import claim as claiming
from jobmaster.store.claim import Batch, Claimant
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.database import is_postgresql
from jobmaster.store.occurrences import CRON_LANE
from jobmaster.store.settle import Settlement
from jobmaster.store.wakeups import Hint, Topic
from jobmaster.worker.buckets import Buckets
from jobmaster.worker.channel import BACKSTOP, KILL_GRACE
from jobmaster.worker.clerk import Clerk
from jobmaster.worker.commentary import Commentary
from jobmaster.worker.events import EventLoop
from jobmaster.worker.lookout import Lookout, Sighting
from jobmaster.worker.outbox import Outbox
from jobmaster.worker.pool import Pool
from jobmaster.worker.slot import Slot, SlotOwner
from jobmaster.worker.starter import Reservations, Starter


class Station:
    def __init__(
        self,
        cluster: ClusterConfig,
        presence: Presence,
        loop: EventLoop,
        commentary: Commentary,
        new_slot: Callable[[SlotOwner], Slot],
    ) -> None:
        self.max_result_bytes = cluster.max_message_bytes
        self.jobs_run = 0
        self._cluster = cluster
        self._presence = presence
        self._commentary = commentary
        self._new_slot = new_slot
        self._settings = get_settings()
        self._claimant = Claimant(presence.worker.pk, frozenset(registry.definitions), self._settings.cron.enabled)
        self._claimer = Clerk(f"claiming in {cluster.name}", loop)
        self._settler = Clerk(f"settling in {cluster.name}", loop)
        self._starter = Starter(self._claimer, self._on_recorded)
        self._outbox = Outbox(cluster.name, self._settler, self._on_settled)
        self._lookout = Lookout(cluster.name, presence.worker.pk, self._claimer, self._on_sighting)
        self._lanes: dict[str, tuple[Pool, Buckets]] = {}
        # Every claim from the moment it is heard of until its outcome is stored.
        self._held: set[Claim] = set()
        self._unwanted: set[Claim] = set()
        self._is_stopping = False
        self._is_working = False
        worker = self._settings.worker
        self._lease_margin = min(BACKSTOP, (worker.claim_lease - worker.heartbeat_interval).total_seconds() / 2)
        # On SQLite a renewal fails only while someone, often a job, holds the write lock; nobody can take over then.
        self._can_be_cut_off = is_postgresql(cluster.database)
        self._lane("default")
        presence.subscribers.append(lambda hint: loop.post(partial(self._hear, hint)))

    def _lane(self, name: str) -> tuple[Pool, Buckets] | None:
        lanes = self._presence.worker.lanes
        if name not in self._lanes and (size := lanes.get(name, lanes.get("*"))):
            self._lanes[name] = Pool(self, size, self._new_slot, keep_warm=name == "default"), Buckets()
        return self._lanes.get(name)

    @property
    def is_running_jobs(self) -> bool:
        return not all(pool.is_idle for pool, _ in self._lanes.values())

    @property
    def spare_time(self) -> float:
        return min((pool.spare_time for pool, _ in self._lanes.values()), default=math.inf)

    @property
    def holds_nothing(self) -> bool:
        return not self._held and not any(buckets.is_claiming for _, buckets in self._lanes.values())

    @property
    def is_quiet(self) -> bool:
        is_looking = self._claimer.errands or self._lookout.has_something_to_check
        return self.holds_nothing and not is_looking and not any(buckets.due for _, buckets in self._lanes.values())

    def step(self, now: float) -> float:
        """Do all that is due. Returns when to call again."""
        lease_ends = self._presence.lease_ends - self._lease_margin
        self._is_working = now < lease_ends and not self._is_stopping
        again, running = [lease_ends if now < lease_ends else math.inf], []
        if not self._is_working:
            self._starter.give_up()
        for name, (pool, buckets) in self._lanes.items():
            if now >= lease_ends and self._can_be_cut_off and not pool.is_idle:
                self._interrupt(pool, "Its worker could not renew its lease.", self._lease_margin * 0.8)
            pool.police(now)
            if self._is_working:
                again.append(pool.dispatch(now))
                self._starter.step(self._cluster)
                self._claim(name, pool, buckets, now)
            else:
                pool.give_back_everything(now)
            again += [slot.next_look for slot in pool.slots]
            running += [claim for slot in pool.slots if (claim := slot.slow_job)]
        again.append(self._lookout.step(now, self._held, is_working=self._is_working))
        again.append(self._outbox.step(now, running))
        self._outbox.share_with(self._claimer, now)
        return min(again)

    def look_again(self, first: Callable[[ClusterConfig], object]) -> None:
        def survey(*_: object) -> None:
            self._lookout.hear(Topic.BUCKETS)

        self._claimer.ask(partial(first, self._cluster), survey, survey)

    def stop_claiming(self) -> None:
        self._is_stopping = True

    def interrupt_jobs(self, why: str) -> None:
        for pool, _ in self._lanes.values():
            self._interrupt(pool, why, KILL_GRACE)

    def _interrupt(self, pool: Pool, why: str, grace: float) -> None:
        for slot in pool.slots:
            slot.stop(None, Ending.INTERRUPTED, why, min(grace, KILL_GRACE))

    def close(self) -> None:
        for pool, _ in self._lanes.values():
            for slot in pool.slots:
                slot.kill()
        self._claimer.dismiss()
        self._settler.dismiss()

    def _hear(self, hint: Hint) -> None:
        if hint.topic in (Topic.DUE, Topic.RETURNED):
            if lane := self._lane(hint.lane):
                lane[1].hear(hint.priority, from_the_start=hint.topic == Topic.RETURNED)
        else:
            self._lookout.hear(hint.topic)

    def _on_sighting(self, sighting: Sighting) -> None:
        self._cluster, self.max_result_bytes = sighting.cluster, sighting.cluster.max_message_bytes
        for name, priority in sighting.due:
            if lane := self._lane(name):
                lane[1].hear(priority, from_the_start=True)
        if sighting.checked != []:
            self._reconcile(sighting.rows, self._held if sighting.checked is None else sighting.checked)

    def _claim(self, lane: str, pool: Pool, buckets: Buckets, now: float) -> None:
        batch_size = (self._settings.cron if lane == CRON_LANE else self._settings.worker).claim_batch_size
        if not buckets.due or buckets.is_claiming or self._outbox.is_behind or not (room := pool.room(now, batch_size)):
            return

        def on_done(batch: Batch) -> None:
            buckets.end_claim(batch)
            self._held.update(batch.claims)
            pool.buffer += batch.claims

        def on_failure() -> None:
            buckets.end_claim(None)
            self._lookout.doubt()

        work = partial(claiming.claim, self._cluster, self._claimant, lane, *buckets.begin_claim(room))
        self._claimer.ask(work, on_done, on_failure)

    def record_starts(self, reserved: Reservations) -> None:
        self._starter.add(reserved)

    def _on_recorded(self, reserved: Reservations, started: list[Claim], start_by: float) -> None:
        for claim, slot in reserved:
            slot.is_reserved = False
            if claim in started and self._is_working and slot.is_available and claim not in self._unwanted:
                slot.give([claim], self.max_result_bytes, start_by)
            else:
                self.finished([claim.end(Ending.UNSTARTED, time.monotonic())])
        if len(started) < len(reserved):
            # A full key has taken back the claims of its other jobs.
            self._lookout.hear(Topic.CLAIMS)

    def _reconcile(self, rows: dict[tuple[str, str], bool], checked: Collection[Claim]) -> None:
        """Make memory agree with what the database says we hold. The claimer has told us of every earlier claim."""
        now = time.monotonic()
        known = {(claim.job.id, claim.token): claim for claim in checked}
        unfinished = {key: claim for key, claim in known.items() if not claim.ending}
        void = {claim for key, claim in unfinished.items() if key not in rows}
        cancelled = {claim for key, claim in unfinished.items() if rows.get(key)}
        self._unwanted = (self._unwanted & self._held) | void | cancelled
        for pool, _ in self._lanes.values():
            if void:
                pool.drop(void, Ending.INTERRUPTED, "Its claim was taken away.", now)
            if cancelled:
                pool.drop(cancelled, Ending.CANCELLED, "Cancelled.", now)
        if checked is self._held and (strays := rows.keys() - known.keys()):
            # A claim whose reply was lost. If they were only settled meanwhile, the fence makes this a no-op.
            self._claimer.ask(
                partial(claiming.rebuild, self._cluster.database, strays), self._hand_back, self._lookout.doubt
            )

    def _hand_back(self, strays: list[Claim]) -> None:
        if strays:
            self._held.update(strays)
            self.finished([claim.end(Ending.UNSTARTED, time.monotonic()) for claim in strays])

    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None:
        endings = {claim.ending for claim in claims}
        if Ending.UNFIT in endings:
            shapes = self._claimant.unfit_shapes | {c.job.shape for c in claims if c.ending == Ending.UNFIT}
            self._claimant = replace(self._claimant, unfit_shapes=shapes)
        self.jobs_run += not endings.issubset(Ending.NEVER_STARTED)
        self._outbox.add(claims, more_to_come=more_to_come)

    def has_news(self, claim: Claim) -> None:
        self._outbox.add_news(claim)

    def _on_settled(self, claims: list[Claim], settlement: Settlement) -> None:
        self._held.difference_update(claims)
        self._commentary.report(settlement)
