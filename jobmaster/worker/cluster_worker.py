"""A worker's work in one cluster: seeing its claims through to their outcomes, for as long as it has a lease."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial

from jobmaster.process.database_errors import is_out_of_connections, kind_of
from jobmaster.process.presence import Presence
from jobmaster.process.role import Role
from jobmaster.process.troubles import Trouble, Troubles
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.jobs import atomic_jobs
from jobmaster.store.jobs import claim as claiming
from jobmaster.store.jobs.settle import Settlement
from jobmaster.telemetry.failures import tell_failure
from jobmaster.values.attempts import Claim, Ending, Outcome
from jobmaster.values.sharing import RunnerKind
from jobmaster.values.text import one_line
from jobmaster.worker.cluster_lanes import ClusterLanes
from jobmaster.worker.console import ConsoleThread
from jobmaster.worker.database import refusals
from jobmaster.worker.database.outbox import Outbox
from jobmaster.worker.database.poller import Findings, Poller
from jobmaster.worker.database.starter import Reservations, Starter, Starts
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.lease_guard import LeaseGuard
from jobmaster.worker.pool.pool import Pool

# A task that has failed this often in a row is a trouble.
_FAILURES_TOLD = 3
_RUNNERS_TROUBLE_SHOWN_FOR = 60.0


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
        self.origin = cluster.origin
        self.jobs_run = 0
        # Every claim from the moment it is heard of until its outcome is stored.
        self.claims: set[Claim] = set()
        self._cluster = cluster
        self._presence = presence
        self._pool = pool
        self._loop = loop
        self._console = console
        self._troubles = Troubles()
        self._claiming = DatabaseThread(f"claiming in {cluster.name}", loop, self._on_error)
        self._settling = DatabaseThread(f"settling in {cluster.name}", loop, self._on_error)
        self._starter = Starter([self._claiming, self._settling], self._on_recorded)
        self._outbox = Outbox(cluster.name, self._settling, self._troubles, self._on_settled)
        self._poller = Poller(cluster.name, presence.worker.pk, self._claiming, self._on_findings)
        self._lanes = ClusterLanes(self, role, presence, pool, self._claiming, self.claims, self._doubt)
        self._followers = self._lanes.followers
        self._lease_guard = LeaseGuard()
        self._unwanted: set[Claim] = set()
        self._is_stopping = self._is_working = self._may_claim = False
        # From a claim that fails until the next poll that does not, so that other clusters get the runners.
        self._is_in_doubt = False
        # On SQLite a renewal fails only while someone, often a job, holds the write lock; nobody can take over then.
        self._can_be_cut_off = dialects.of(cluster.database).can_be_cut_off
        presence.subscribers.append(lambda hint: loop.post(partial(self._hear, hint)))

    def has_due_work(self, lane: str, kind: RunnerKind) -> bool:
        return self._may_claim and self._lanes.claimer(lane, kind).has_due_work

    def is_claiming(self, lane: str, kind: RunnerKind) -> bool:
        return self._may_claim and self._lanes.claimer(lane, kind).is_claiming

    @property
    def holds_nothing(self) -> bool:
        return not self.claims and not self._lanes.claims_under_way

    @property
    def is_quiet(self) -> bool:
        is_looking = self._claiming.errands or self._poller.has_something_to_check
        return self.holds_nothing and not is_looking and not self._lanes.have_due_work

    def ask_for_turns(self, now: float) -> float:
        """Call before the pool's step. Returns when to call again."""
        self._is_working = self._may_work(now)
        could_claim, self._may_claim = self._may_claim, self._is_working and not self._is_in_doubt
        self._step_followers(now, may_go_on=self._is_working)
        # While it could not claim, its lanes lost their turns.
        return self._lanes.wake(now, every_one=could_claim != self._may_claim)

    def step(self, now: float) -> float:
        """Do all that is due. Returns when to call again."""
        lanes, again = self._pool.lanes_of(self), []
        if self._can_be_cut_off:
            again.append(self._lease_guard.step(now, self._presence.lease_ends, lanes))
        if self._is_working:
            again += [lane.dispatch(now) for lane in lanes]
            self._starter.step(self._cluster)
            if not self._outbox.is_behind:
                self._lanes.claim(self._cluster, lanes, now)
            if default := self._lanes.open("default"):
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
        if self._starter.gathers_for(time.monotonic()):
            with ExitStack() as stack:
                for lane in self._pool.lanes_of(self):
                    stack.enter_context(lane.gathering_outcomes())
                self._starter.keep_going(self._loop, self._start_next_jobs)

    def _start_next_jobs(self, now: float) -> None:
        if self._may_work(now):
            for lane in self._pool.lanes_of(self):
                lane.dispatch(now)
            self._starter.step(self._cluster)

    def _may_work(self, now: float) -> bool:
        return now < self._presence.lease_ends - self._lease_guard.longest_notice and not self._is_stopping

    def troubles(self, now: float) -> list[Trouble]:
        self._lanes.note_long_waits(self._troubles, now)
        return self._troubles.current()

    def look_again(self, first: Callable[[ClusterConfig], object]) -> None:
        def survey(*_: object) -> None:
            self._lanes.hurry()
            self._poller.hear(Topic.BUCKETS)

        self._claiming.ask("coordinate", partial(first, self._cluster), survey, survey)

    def stop_claiming(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        self._claiming.dismiss()
        self._settling.dismiss()

    def _hear(self, hint: Hint) -> None:
        if hint.topic in (Topic.DUE, Topic.RETURNED):
            self._lanes.hear_of_work(hint.lane, hint.priority, from_the_start=hint.topic == Topic.RETURNED)
        elif hint.topic == Topic.KEYED:
            self._lanes.hear_of_keyed_work(hint.lane, hint.priority)
        else:
            self._poller.hear(hint.topic)

    def _on_findings(self, findings: Findings) -> None:
        self._cluster, self.origin = findings.cluster, findings.cluster.origin
        self._is_in_doubt = False
        self._lanes.hear_of_survey(findings)
        if findings.checked != []:
            self._reconcile(findings.rows, self.claims if findings.checked is None else findings.checked)

    def _on_error(self, task: str, error: Exception, times: int) -> None:
        if is_out_of_connections(error):
            self._pool.runners.run_out_of_connections()
        elif times >= _FAILURES_TOLD:
            self._troubles.note("statements_failing", f"It cannot {task} ({kind_of(error)}). Its log has the cause.")

    def _doubt(self) -> None:
        self._is_in_doubt = True
        self._poller.doubt()

    def record_starts(self, reserved: Reservations) -> None:
        self._starter.add(reserved)

    def _on_recorded(self, reserved: Reservations, starts: Starts) -> None:
        for claim, runner in reserved:
            runner.is_reserved = False
            if claim in starts.recorded and self._is_working and runner.is_available and claim not in self._unwanted:
                runner.give([claim], self.origin)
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
        known = {(claim.job.id, claim.token): claim for claim in checked}
        unfinished = {key: claim for key, claim in known.items() if not claim.ending}
        void = {claim for key, claim in unfinished.items() if key not in rows}
        cancelled = {claim for key, claim in unfinished.items() if rows.get(key)}
        if in_doubt := atomic_jobs.among_claims(void):
            # An atomic job gives up its token as it commits, and may still have callbacks to run.
            find = partial(atomic_jobs.find_taken_away, self._cluster.database, self._presence.worker.pk, in_doubt)
            self._claiming.ask("look for commits", find, lambda lost: self._drop(lost, set()), self._poller.doubt)
        self._drop(void.difference(in_doubt), cancelled)
        if checked is self.claims and (strays := rows.keys() - known.keys()):
            # A claim whose reply was lost. If they were only settled meanwhile, the fence makes this a no-op.
            rebuild = partial(claiming.rebuild, self._cluster.database, strays)
            self._claiming.ask("look for lost claims", rebuild, self._hand_back, self._poller.doubt)

    def _drop(self, void: set[Claim], cancelled: set[Claim]) -> None:
        now = time.monotonic()
        self._unwanted = (self._unwanted & self.claims) | void | cancelled
        if void or cancelled:
            self._step_followers(now, may_go_on=False)
        for lane in self._pool.lanes_of(self):
            if void:
                lane.drop(void, Ending.INTERRUPTED, "Its claim was taken away.", now)
            if cancelled:
                lane.drop(cancelled, Ending.CANCELLED, "Cancelled.", now)

    def _hand_back(self, strays: list[Claim]) -> None:
        if strays:
            self.claims.update(strays)
            self.finished([claim.end(Ending.UNSTARTED, time.monotonic()) for claim in strays])

    def finished(self, claims: list[Claim], *, more_to_come: bool = False) -> None:
        endings = {claim.ending for claim in claims}
        if Ending.UNFIT in endings:
            self._lanes.avoid_the_unfit(claims)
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
            self._lanes.hear_of_keyed_work(*bucket)
