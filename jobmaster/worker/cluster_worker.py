"""A worker's work in one cluster: finding, claiming and starting jobs, for as long as it has a lease."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.process.presence import Presence
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.jobs import claim as claiming
from jobmaster.store.jobs.settle import Settlement
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.values.attempts import Batch, Claim, Claimant, Ending
from jobmaster.worker.console import ConsoleThread
from jobmaster.worker.database.claimer import Claimer
from jobmaster.worker.database.outbox import Outbox
from jobmaster.worker.database.poller import Findings, Poller
from jobmaster.worker.database.starter import Reservations, Starter
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.pool import Pool
from jobmaster.worker.pool.runner_handle import RunnerHandle, RunnerOwner
from jobmaster.worker.runner.protocol import BACKSTOP, KILL_GRACE


class ClusterWorker:
    def __init__(
        self,
        cluster: ClusterConfig,
        presence: Presence,
        loop: EventLoop,
        console: ConsoleThread,
        new_runner: Callable[[RunnerOwner], RunnerHandle],
    ) -> None:
        self.max_result_bytes = cluster.max_message_bytes
        self.jobs_run = 0
        self._cluster = cluster
        self._presence = presence
        self._console = console
        self._new_runner = new_runner
        self._settings = get_settings()
        self._claimant = Claimant(presence.worker.pk, frozenset(registry.definitions), self._settings.cron.enabled)
        self._claiming = DatabaseThread(f"claiming in {cluster.name}", loop)
        self._settling = DatabaseThread(f"settling in {cluster.name}", loop)
        self._starter = Starter(self._claiming, self._on_recorded)
        self._outbox = Outbox(cluster.name, self._settling, self._on_settled)
        self._poller = Poller(cluster.name, presence.worker.pk, self._claiming, self._on_findings)
        self._lanes: dict[str, tuple[Pool, Claimer]] = {}
        # Every claim from the moment it is heard of until its outcome is stored.
        self._claims: set[Claim] = set()
        self._unwanted: set[Claim] = set()
        self._is_stopping = False
        self._is_working = False
        worker = self._settings.worker
        self._lease_margin = min(BACKSTOP, (worker.claim_lease - worker.heartbeat_interval).total_seconds() / 2)
        # On SQLite a renewal fails only while someone, often a job, holds the write lock; nobody can take over then.
        self._can_be_cut_off = dialects.of(cluster.database).can_be_cut_off
        self._lane("default")
        presence.subscribers.append(lambda hint: loop.post(partial(self._hear, hint)))

    def _lane(self, name: str) -> tuple[Pool, Claimer] | None:
        lanes = self._presence.worker.lanes
        if name not in self._lanes and (size := lanes.get(name, lanes.get("*"))):
            self._lanes[name] = Pool(self, size, self._new_runner, keep_warm=name == "default"), Claimer()
        return self._lanes.get(name)

    @property
    def is_running_jobs(self) -> bool:
        return not all(pool.is_idle for pool, _ in self._lanes.values())

    @property
    def spare_time(self) -> float:
        return min((pool.spare_time for pool, _ in self._lanes.values()), default=math.inf)

    @property
    def holds_nothing(self) -> bool:
        return not self._claims and not any(claimer.is_claiming for _, claimer in self._lanes.values())

    @property
    def is_quiet(self) -> bool:
        is_looking = self._claiming.errands or self._poller.has_something_to_check
        return self.holds_nothing and not is_looking and not any(claimer.due for _, claimer in self._lanes.values())

    def step(self, now: float) -> float:
        """Do all that is due. Returns when to call again."""
        lease_ends = self._presence.lease_ends - self._lease_margin
        self._is_working = now < lease_ends and not self._is_stopping
        again, running = [lease_ends if now < lease_ends else math.inf], []
        if not self._is_working:
            self._starter.give_up()
        for name, (pool, claimer) in self._lanes.items():
            if now >= lease_ends and self._can_be_cut_off and not pool.is_idle:
                self._interrupt(pool, "Its worker could not renew its lease.", self._lease_margin * 0.8)
            pool.police(now)
            if self._is_working:
                again.append(pool.dispatch(now))
                self._starter.step(self._cluster)
                self._claim(name, pool, claimer, now)
            else:
                pool.give_back_everything(now)
            again += [runner.next_look for runner in pool.runners]
            running += [claim for runner in pool.runners if (claim := runner.slow_job)]
        again.append(self._poller.step(now, self._claims, is_working=self._is_working))
        again.append(self._outbox.step(now, running))
        self._outbox.share_with(self._claiming, now)
        return min(again)

    def look_again(self, first: Callable[[ClusterConfig], object]) -> None:
        def survey(*_: object) -> None:
            self._poller.hear(Topic.BUCKETS)

        self._claiming.ask(partial(first, self._cluster), survey, survey)

    def stop_claiming(self) -> None:
        self._is_stopping = True

    def interrupt_jobs(self, why: str) -> None:
        for pool, _ in self._lanes.values():
            self._interrupt(pool, why, KILL_GRACE)

    def _interrupt(self, pool: Pool, why: str, grace: float) -> None:
        for runner in pool.runners:
            runner.stop(None, Ending.INTERRUPTED, why, min(grace, KILL_GRACE))

    def close(self) -> None:
        for pool, _ in self._lanes.values():
            for runner in pool.runners:
                runner.kill()
        self._claiming.dismiss()
        self._settling.dismiss()

    def _hear(self, hint: Hint) -> None:
        if hint.topic in (Topic.DUE, Topic.RETURNED):
            if lane := self._lane(hint.lane):
                lane[1].hear(hint.priority, from_the_start=hint.topic == Topic.RETURNED)
        else:
            self._poller.hear(hint.topic)

    def _on_findings(self, findings: Findings) -> None:
        self._cluster, self.max_result_bytes = findings.cluster, findings.cluster.max_message_bytes
        for name, priority in findings.due:
            if lane := self._lane(name):
                lane[1].hear(priority, from_the_start=True)
        if findings.checked != []:
            self._reconcile(findings.rows, self._claims if findings.checked is None else findings.checked)

    def _claim(self, lane: str, pool: Pool, claimer: Claimer, now: float) -> None:
        batch_size = (self._settings.cron if lane == CRON_LANE else self._settings.worker).claim_batch_size
        if not claimer.due or claimer.is_claiming or self._outbox.is_behind or not (room := pool.room(now, batch_size)):
            return

        def on_done(batch: Batch) -> None:
            claimer.end_claim(batch)
            self._claims.update(batch.claims)
            pool.buffer += batch.claims

        def on_failure() -> None:
            claimer.end_claim(None)
            self._poller.doubt()

        work = partial(claiming.claim, self._cluster, self._claimant, lane, *claimer.begin_claim(room))
        self._claiming.ask(work, on_done, on_failure)

    def record_starts(self, reserved: Reservations) -> None:
        self._starter.add(reserved)

    def _on_recorded(self, reserved: Reservations, started: list[Claim], start_by: float) -> None:
        for claim, runner in reserved:
            runner.is_reserved = False
            if claim in started and self._is_working and runner.is_available and claim not in self._unwanted:
                runner.give([claim], self.max_result_bytes, start_by)
            else:
                self.finished([claim.end(Ending.UNSTARTED, time.monotonic())])
        if len(started) < len(reserved):
            # A full key has taken back the claims of its other jobs.
            self._poller.hear(Topic.CLAIMS)

    def _reconcile(self, rows: dict[tuple[str, str], bool], checked: Collection[Claim]) -> None:
        """Make memory agree with what the database says we hold. We have been told of every earlier claim."""
        now = time.monotonic()
        known = {(claim.job.id, claim.token): claim for claim in checked}
        unfinished = {key: claim for key, claim in known.items() if not claim.ending}
        void = {claim for key, claim in unfinished.items() if key not in rows}
        cancelled = {claim for key, claim in unfinished.items() if rows.get(key)}
        self._unwanted = (self._unwanted & self._claims) | void | cancelled
        for pool, _ in self._lanes.values():
            if void:
                pool.drop(void, Ending.INTERRUPTED, "Its claim was taken away.", now)
            if cancelled:
                pool.drop(cancelled, Ending.CANCELLED, "Cancelled.", now)
        if checked is self._claims and (strays := rows.keys() - known.keys()):
            # A claim whose reply was lost. If they were only settled meanwhile, the fence makes this a no-op.
            self._claiming.ask(
                partial(claiming.rebuild, self._cluster.database, strays), self._hand_back, self._poller.doubt
            )

    def _hand_back(self, strays: list[Claim]) -> None:
        if strays:
            self._claims.update(strays)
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
        self._claims.difference_update(claims)
        self._console.tell_outcomes(settlement)
