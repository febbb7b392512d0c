"""A worker's work in one cluster: finding, claiming and starting jobs, for as long as it has a lease."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jobmaster.api import registry, sharing
from jobmaster.conf import get_settings
from jobmaster.process.database_errors import is_out_of_connections, kind_of
from jobmaster.process.presence import Presence
from jobmaster.process.role import Role
from jobmaster.process.troubles import Trouble, Troubles
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.jobs import claim as claiming
from jobmaster.store.jobs.settle import Settlement
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.telemetry.failures import tell_failure
from jobmaster.values.attempts import Claim, Claimant, Ending, Outcome
from jobmaster.values.sharing import RunnerKind
from jobmaster.values.text import one_line
from jobmaster.worker.console import ConsoleThread
from jobmaster.worker.database import refusals
from jobmaster.worker.database.claimer import Claimer
from jobmaster.worker.database.followers import Followers
from jobmaster.worker.database.outbox import Outbox
from jobmaster.worker.database.poller import ClockReading, Findings, Poller
from jobmaster.worker.database.search import Found, search
from jobmaster.worker.database.starter import Reservations, Starter, Starts
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.dispatcher import Dispatcher
from jobmaster.worker.pool.lease_guard import LeaseGuard
from jobmaster.worker.pool.pool import Pool

# A task that has failed this often in a row is a trouble.
_FAILURES_TOLD = 3
# So is a lane that has waited this long for a runner.
_LONG_WAIT = 1.0
_MOST_LANES_NAMED = 20
_RUNNERS_TROUBLE_SHOWN_FOR = 60.0


class _Lane(NamedTuple):
    dispatcher: Dispatcher
    claimer: Claimer


class ClusterWorker:
    def __init__(
        self,
        cluster: ClusterConfig,
        role: Role,
        presence: Presence,
        pool: Pool,
        loop: EventLoop,
        console: ConsoleThread,
    ) -> None:
        self.max_result_bytes = cluster.max_message_bytes
        self.jobs_run = 0
        # Every claim from the moment it is heard of until its outcome is stored.
        self.claims: set[Claim] = set()
        self._cluster = cluster
        self._role = role
        self._presence = presence
        self._pool = pool
        self._loop = loop
        self._console = console
        self._settings = get_settings()
        self._troubles = Troubles()
        self._claimant = Claimant(presence.worker.pk, frozenset(registry.definitions), self._settings.cron.enabled)
        self._claiming = DatabaseThread(f"claiming in {cluster.name}", loop, self._on_error)
        self._settling = DatabaseThread(f"settling in {cluster.name}", loop, self._on_error)
        self._starter = Starter([self._claiming, self._settling], self._on_recorded)
        self._outbox = Outbox(cluster.name, self._settling, self._troubles, self._on_settled)
        self._poller = Poller(cluster.name, presence.worker.pk, self._claiming, self._on_findings)
        self._followers = Followers()
        self._lease_guard = LeaseGuard()
        self._shared_kinds, self._kinds_by_lane = sharing.shared_kinds(), sharing.kinds_by_lane()
        self._lanes: dict[tuple[str, RunnerKind], _Lane] = {}
        # Lanes whose claimers may be waiting to rewind, and those in which the last survey saw due jobs.
        self._resting: set[tuple[str, RunnerKind]] = set()
        self._seen_due: set[str] = set()
        self._reading: ClockReading | None = None
        self._unwanted: set[Claim] = set()
        self._claims_under_way = 0
        self._is_stopping = self._is_working = self._may_claim = False
        # From a claim that fails until the next poll that does not, so that other clusters get the runners.
        self._is_in_doubt = False
        # On SQLite a renewal fails only while someone, often a job, holds the write lock; nobody can take over then.
        self._can_be_cut_off = dialects.of(cluster.database).can_be_cut_off
        presence.subscribers.append(lambda hint: loop.post(partial(self._hear, hint)))

    def _lane(self, name: str) -> Dispatcher | None:
        """The dispatcher of its jobs that run alone."""
        role, key = self._role, (name, RunnerKind.EXCLUSIVE)
        if key not in self._lanes:
            if not (size := role.lanes.get(name, role.lanes.get("*"))):
                return None
            lane = self._pool.add_lane(self, name, size, is_capped=name not in role.uncapped_lanes)
            self._lanes[key] = _Lane(lane, Claimer())
            for kind in self._kinds_by_lane.get(name, ()):
                self._sibling(lane, kind)
        return self._lanes[key].dispatcher

    def _sibling(self, lane: Dispatcher, kind: RunnerKind) -> Dispatcher:
        if (lane.lane, kind) not in self._lanes:
            self._lanes[lane.lane, kind] = _Lane(self._pool.add_kind(lane, kind), Claimer())
        return self._lanes[lane.lane, kind].dispatcher

    def has_due_work(self, lane: str, kind: RunnerKind) -> bool:
        return self._may_claim and self._lanes[lane, kind].claimer.has_due_work

    def is_claiming(self, lane: str, kind: RunnerKind) -> bool:
        return self._may_claim and self._lanes[lane, kind].claimer.is_claiming

    @property
    def holds_nothing(self) -> bool:
        return not self.claims and not self._claims_under_way

    @property
    def is_quiet(self) -> bool:
        is_looking = self._claiming.errands or self._poller.has_something_to_check
        return (
            self.holds_nothing
            and not is_looking
            and not any(lane.claimer.has_due_work for lane in self._lanes.values())
        )

    def ask_for_turns(self, now: float) -> float:
        """Call before the pool's step. Returns when to call again."""
        self._is_working = self._may_work(now)
        could_claim, self._may_claim = self._may_claim, self._is_working and not self._is_in_doubt
        self._step_followers(now, may_go_on=self._is_working)
        again = math.inf
        # While it could not claim, its lanes lost their turns.
        for key in list(self._resting if could_claim == self._may_claim else self._lanes):
            dispatcher, claimer = self._lanes[key]
            if (wake_at := claimer.wake(now)) == math.inf:
                self._resting.discard(key)
            if self.has_due_work(*key):
                self._pool.ask_for_turn(dispatcher, now)
            again = min(again, wake_at)
        return again

    def step(self, now: float) -> float:
        """Do all that is due. Returns when to call again."""
        lanes, again = self._pool.lanes_of(self), []
        if self._can_be_cut_off:
            again.append(self._lease_guard.step(now, self._presence.lease_ends, lanes))
        if self._is_working:
            again += [lane.dispatch(now) for lane in lanes]
            self._starter.step(self._cluster)
            for lane in lanes:
                self._claim(lane, now)
            if default := self._lane("default"):
                self._pool.runners.keep_warm(default.size, default)
        else:
            self._starter.give_up()
            for lane in lanes:
                lane.give_back_everything(now)
        running: list[Claim] = []
        for lane in lanes:
            for runner in lane.runners:
                running += runner.slow_jobs
        again.append(self._poller.step(now, self.claims, is_working=self._is_working))
        again.append(self._outbox.step(now, running))
        self._outbox.share_with(self._claiming, now)
        return min(*again, self._followers.next_step)

    def _step_followers(self, now: float, *, may_go_on: bool) -> None:
        if unwanted := self._followers.step(now, may_go_on=may_go_on):
            self.finished(unwanted)

    def gather_starts(self) -> None:
        """Let quick jobs end, and ask for the next starts at once. The whole step then runs during their commit."""
        if not self._starter.gathers_for(time.monotonic()):
            return
        while seconds := self._starter.gathers_for(now := time.monotonic()):
            self._loop.turn(seconds)
        if self._may_work(now):
            for lane in self._pool.lanes_of(self):
                lane.dispatch(now)
            self._starter.step(self._cluster)

    def _may_work(self, now: float) -> bool:
        return now < self._presence.lease_ends - self._lease_guard.longest_notice and not self._is_stopping

    def troubles(self, now: float) -> list[Trouble]:
        waited_long = (lane for lane, since in self._pool.waiting.items() if now - since > _LONG_WAIT)
        names = [lane.lane for lane in waited_long if lane.owner is self and lane.lane in self._seen_due]
        note = partial(self._troubles.note, "lane_waiting", lasts=2 * _LONG_WAIT)
        for name in names[:_MOST_LANES_NAMED]:
            note(f"The lane {name} has due jobs, and waits for a process. Add a worker, or raise MAX_PROCESSES.", name)
        if len(names) > _MOST_LANES_NAMED:
            note(f"{len(names) - _MOST_LANES_NAMED} more lane(s) wait for a process.")
        return self._troubles.current()

    def look_again(self, first: Callable[[ClusterConfig], object]) -> None:
        def survey(*_: object) -> None:
            for lane in self._lanes.values():
                lane.claimer.hurry()
            self._poller.hear(Topic.BUCKETS)

        self._claiming.ask("coordinate", partial(first, self._cluster), survey, survey)

    def stop_claiming(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        self._claiming.dismiss()
        self._settling.dismiss()

    def _hear(self, hint: Hint) -> None:
        if hint.topic in (Topic.DUE, Topic.RETURNED):
            self._hear_of_work(hint.lane, hint.priority, from_the_start=hint.topic == Topic.RETURNED)
        elif hint.topic == Topic.KEYED:
            self._hear_of_keyed_work(hint.lane, hint.priority)
        else:
            self._poller.hear(hint.topic)

    def _hear_of_work(self, name: str, priority: int, *, from_the_start: bool) -> None:
        if lane := self._lane(name):
            for one in (lane, *lane.siblings):
                self._lanes[name, one.kind].claimer.hear(priority, from_the_start=from_the_start)
                self._pool.ask_for_turn(one, time.monotonic())

    def _hear_of_keyed_work(self, name: str, priority: int) -> None:
        if lane := self._lane(name):
            for one in (lane, *lane.siblings):
                self._lanes[name, one.kind].claimer.keyed.hear(priority)
                self._resting.add((name, one.kind))

    def _on_findings(self, findings: Findings) -> None:
        self._cluster, self.max_result_bytes = findings.cluster, findings.cluster.max_message_bytes
        self._is_in_doubt = False
        if findings.reading:
            self._reading, self._seen_due = findings.reading, {name for name, _ in findings.due + findings.keyed_due}
        for name, priority in findings.due:
            self._hear_of_work(name, priority, from_the_start=True)
        for bucket in findings.keyed_due:
            self._hear_of_keyed_work(*bucket)
        if findings.checked != []:
            self._reconcile(findings.rows, self.claims if findings.checked is None else findings.checked)

    def _on_error(self, task: str, error: Exception, times: int) -> None:
        if is_out_of_connections(error):
            self._pool.runners.run_out_of_connections()
        elif times >= _FAILURES_TOLD:
            self._troubles.note("statements_failing", f"It cannot {task} ({kind_of(error)}). Its log has the cause.")

    def _claim(self, lane: Dispatcher, now: float) -> None:
        name, claimer = lane.lane, self._lanes[lane.lane, lane.kind].claimer
        if not lane.has_due_work or claimer.is_claiming or self._outbox.is_behind:
            return
        batch_size = (self._settings.cron if name == CRON_LANE else self._settings.worker).claim_batch_size
        if not (room := lane.room(now, batch_size)):
            return
        plain, keyed = claimer.begin_claim(room), (claimer.keyed.quotas, claimer.keyed.served)
        followers = min(self._followers.worth_claiming, batch_size)
        work = partial(
            search, self._cluster, self._claimant_for(lane), name, plain, keyed, followers, claimer.keyed.extra
        )

        def take(claims: list[Claim], now: float) -> None:
            lane.take(self._pass_on_shared(lane, claims), now)

        def on_done(found: Found) -> None:
            self._claims_under_way -= 1
            claimer.end_claim(found.plain, found.plain_took, self._reading)
            lane.time_claim(found.keyed_took)
            if found.keyed:
                claimer.end_keyed_claim(found.keyed, found.keyed_took, self._reading)
                self._followers.add(found.keyed.followers, take)
                self.claims.update(*found.keyed.followers)
            self._resting.add((name, lane.kind))
            self.claims.update(claims := found.claims)
            take(claims, time.monotonic())

        def on_failure() -> None:
            self._claims_under_way -= 1
            self._is_in_doubt = True
            claimer.claim_failed()
            self._poller.doubt()

        self._claims_under_way += 1
        self._claiming.ask(f"claim jobs in the lane {name}", work, on_done, on_failure)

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
            self._hear_of_work(lane.lane, claim.priority, from_the_start=True)
            self._hear_of_keyed_work(lane.lane, claim.priority)
            sibling.take([claim], time.monotonic())
        return [claim for claim in claims if claim not in shared] if shared else claims

    def record_starts(self, reserved: Reservations) -> None:
        self._starter.add(reserved)

    def _on_recorded(self, reserved: Reservations, starts: Starts) -> None:
        for claim, runner in reserved:
            runner.is_reserved = False
            if claim in starts.recorded and self._is_working and runner.is_available and claim not in self._unwanted:
                runner.give([claim], self.max_result_bytes)
            elif error := starts.refused.get(claim):
                self._fail_unstarted(claim, error)
            else:
                self.finished([claim.end(Ending.UNSTARTED, time.monotonic())])

    def _fail_unstarted(self, claim: Claim, error: str) -> None:
        """It spends a retry, or it would be claimed and refused for ever."""
        job, claim.started_at = claim.job, time.monotonic()
        self.finished([claim.end(Ending.ERROR, claim.started_at, error)])
        tell_failure(job, Outcome(Ending.ERROR, error=error), is_final=job.is_last_attempt)
        message = f"The database refused to record the start of {job.name} {job.id}. The job's error has the cause."
        self._troubles.note("write_refused", message, lasts=refusals.SHOWN_FOR)

    def _reconcile(self, rows: dict[tuple[str, str], bool], checked: Collection[Claim]) -> None:
        """Make memory agree with what the database says we hold. We have been told of every earlier claim."""
        now = time.monotonic()
        known = {(claim.job.id, claim.token): claim for claim in checked}
        unfinished = {key: claim for key, claim in known.items() if not claim.ending}
        void = {claim for key, claim in unfinished.items() if key not in rows}
        cancelled = {claim for key, claim in unfinished.items() if rows.get(key)}
        self._unwanted = (self._unwanted & self.claims) | void | cancelled
        if void or cancelled:
            self._step_followers(now, may_go_on=False)
        for lane in self._pool.lanes_of(self):
            if void:
                lane.drop(void, Ending.INTERRUPTED, "Its claim was taken away.", now)
            if cancelled:
                lane.drop(cancelled, Ending.CANCELLED, "Cancelled.", now)
        if checked is self.claims and (strays := rows.keys() - known.keys()):
            # A claim whose reply was lost. If they were only settled meanwhile, the fence makes this a no-op.
            rebuild = partial(claiming.rebuild, self._cluster.database, strays)
            self._claiming.ask("look for lost claims", rebuild, self._hand_back, self._poller.doubt)

    def _hand_back(self, strays: list[Claim]) -> None:
        if strays:
            self.claims.update(strays)
            self.finished([claim.end(Ending.UNSTARTED, time.monotonic()) for claim in strays])

    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None:
        endings = {claim.ending for claim in claims}
        if Ending.UNFIT in endings:
            call_forms = self._claimant.unfit_call_forms | {c.job.call_form for c in claims if c.ending == Ending.UNFIT}
            self._claimant = replace(self._claimant, unfit_call_forms=call_forms)
        self.jobs_run += not endings.issubset(Ending.NEVER_STARTED)
        more_to_come = self._followers.finished(claims) or more_to_come
        self._outbox.add(claims, more_to_come=more_to_come)

    def has_news(self, claim: Claim) -> None:
        self._outbox.add_news(claim)

    def has_trouble(self, code: str, message: str, lane: str) -> None:
        if code == "out_of_connections":
            self._pool.runners.run_out_of_connections()
        else:
            # In ASCII, because a heartbeat that the database refuses would cost the lease.
            plain = message.encode("ascii", "backslashreplace").decode()
            self._troubles.note(code, one_line(plain), lane, lasts=_RUNNERS_TROUBLE_SHOWN_FOR)

    def _on_settled(self, claims: list[Claim], settlement: Settlement) -> None:
        self.claims.difference_update(claims)
        self._console.tell_outcomes(settlement)
        for bucket in settlement.admitted:
            self._hear_of_keyed_work(*bucket)
