"""Recording starts before their jobs run: one commit at a time, so that those that come up meanwhile share the next.

A start is recorded only for a runner that is free and waits for it, so a commit has at most one for each runner. Jobs
of a few milliseconds would each get a commit that costs as much as they do, so the first to end waits for the others.
Waking a thread and being woken by it would cost such jobs a seventh of their time, so the main thread then sends the
statement itself. It leaves to the connection's own thread an answer that does not come in a few milliseconds.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jobmaster.process.database_errors import first_line
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.jobs.start import ShortCut, start
from jobmaster.values.attempts import Claim, Ending
from jobmaster.worker.database import refusals
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.interface import Seat

Reservations = list[tuple[Claim, Seat]]


class Starts(NamedTuple):
    recorded: list[Claim]
    # Those that the database will never record, each with the error to end its attempt with.
    refused: dict[Claim, str]


_NONE = Starts([], {})
_LONGEST_GATHERING = 0.004
# The supervisor's whole step costs more than a quick job, so it is put off for this long while they follow each other.
_BETWEEN_STEPS = 0.008


class Starter:
    def __init__(self, threads: list[DatabaseThread], on_recorded: Callable[[Reservations, Starts], None]) -> None:
        """`on_recorded` is told what was asked for, and what came of it."""
        self._threads = threads
        self._on_recorded = on_recorded
        self._waiting: Reservations = []
        self._is_recording = False
        # The jobs of the last commit, and until when the next waits for them to end.
        self._begun: list[Claim] = []
        self._gather_until = 0.0
        self._next_step_at = 0.0
        self._short_cuts: dict[DatabaseThread, ShortCut | None] = {}

    def add(self, reserved: Reservations) -> None:
        self._waiting += reserved

    def give_up(self) -> None:
        """A start that will not follow is not recorded."""
        if self._waiting:
            reserved, self._waiting = self._waiting, []
            self._on_recorded(reserved, _NONE)

    def gathers_for(self, now: float) -> float:
        """How much longer to put off the next step, for jobs that are about to end. Zero if there are none."""
        if now >= self._gather_until or all(claim.ending for claim in self._begun):
            return 0
        return self._gather_until - now

    def keep_going(self, loop: EventLoop, start_next_jobs: Callable[[float], None]) -> None:
        """Let quick jobs end, and ask for the next starts at once. It returns during a commit, if there is one."""
        self._next_step_at = time.monotonic() + _BETWEEN_STEPS
        while self.gathers_for(time.monotonic()):
            while seconds := self.gathers_for(now := time.monotonic()):
                loop.turn(seconds)
            start_next_jobs(now)
            while self._is_recording and (seconds := self._next_step_at - time.monotonic()) > 0:
                loop.turn(seconds)
            if self._is_recording:
                break
        self._next_step_at = 0

    def step(self, cluster: ClusterConfig) -> None:
        if self._is_recording or not self._waiting:
            return
        asked_at = time.monotonic()
        reserved, self._waiting, self._is_recording = self._waiting, [], True

        def on_done(starts: Starts) -> None:
            self._is_recording = False
            self._expect(starts.recorded)
            self._on_recorded(reserved, starts)

        claims = [claim for claim, _ in reserved]
        # The first, unless another is free while it is busy.
        thread = next((one for one in self._threads if not one.errands), self._threads[0])
        short_cut = self._short_cuts.get(thread) if asked_at < self._next_step_at and not thread.errands else None
        sent = short_cut if short_cut and short_cut.send(claims) else None
        if sent and sent.wait(self._next_step_at - asked_at) and (recorded := sent.started(claims)) is not None:
            on_done(Starts(recorded, {}))
            return

        def work() -> Starts:
            recorded = sent.started(claims) if sent and sent.wait(None) else None
            starts = _record(cluster, claims) if recorded is None else Starts(recorded, {})
            self._short_cuts[thread] = ShortCut.of(cluster)
            return starts

        # Runners are idle until it is done, and the claims of many lanes may be waiting.
        thread.ask("record starts", work, on_done, partial(on_done, _NONE), first=True)

    def _expect(self, begun: list[Claim]) -> None:
        """They are taken to be as quick as those before them."""
        were_quick = all(one.ending and one.finished_at - one.started_at < _LONGEST_GATHERING for one in self._begun)
        self._gather_until = time.monotonic() + _LONGEST_GATHERING if self._begun and were_quick else 0
        self._begun = begun


def _record(cluster: ClusterConfig, claims: list[Claim]) -> Starts:
    answers, suspects = refusals.isolate(claims, partial(start, cluster))
    starts = Starts([claim for answer in answers for claim in answer], {})

    def try_again(claim: Claim) -> None:
        starts.recorded.extend(start(cluster, [claim]))

    for claim in suspects:
        now = time.monotonic()
        can_fail = refusals.would_settle(cluster, replace(claim, started_at=now).end(Ending.ERROR, now))
        if (error := refusals.refusal_of(partial(try_again, claim))) and can_fail:
            starts.refused[claim] = f"The database refused to record its start ({first_line(error)}). It has not run."
        elif error and not (starts.recorded or starts.refused) and claim is suspects[-1]:
            # It takes nothing for these jobs, which is as good as an outage.
            raise error
    return starts
