"""Telling the database of jobs that take a while: that they are running, their progress and their lines."""

import math
from functools import partial

from jobmaster.process.troubles import Troubles
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs import progress
from jobmaster.values.attempts import Claim
from jobmaster.worker.database import refusals
from jobmaster.worker.database.thread import DatabaseThread

# A job is shown as running within the sum of these. What a shorter one has to say goes with its outcome.
_RUNNING_AFTER, _LOOK_INTERVAL = 0.375, 0.125
_NEWS_INTERVAL = 0.25
# Jobs and lines. Outcomes wait for the same thread.
_HEAVIEST_BATCH = 5000


class News:
    def __init__(self, cluster_name: str, thread: DatabaseThread, troubles: Troubles) -> None:
        self._cluster_name = cluster_name
        self._thread = thread
        self._troubles = troubles
        # In the order of their turns.
        self._waiting: dict[Claim, None] = {}
        # Those that are known to run, each with when that was last stored.
        self._told_at: dict[Claim, float] = {}
        # Jobs whose lines or progress were refused. Those wait for the outcome, and are mended with it.
        self._muted: set[Claim] = set()
        self._look_at = 0.0

    def add(self, claim: Claim) -> None:
        if claim not in self._muted:
            self._waiting[claim] = None

    def step(self, now: float, running: list[Claim]) -> float:
        """Returns when to call again."""
        if any(_holds_up_a_rate(c) and c not in self._told_at and c not in self._waiting for c in running):
            self._look_at = now
        if now >= self._look_at and (running or self._waiting or self._told_at):
            self._look_at = now + _LOOK_INTERVAL
            if claims := self._take_due(now, running):
                self._send(now, claims)
        return self._look_at if running or self._waiting else math.inf

    def _take_due(self, now: float, running: list[Claim]) -> list[Claim]:
        self._told_at = told_at = {claim: at for claim, at in self._told_at.items() if not claim.ending}
        self._muted = {claim for claim in self._muted if not claim.ending}
        unannounced = [claim for claim in running if claim not in told_at]
        self._waiting = dict.fromkeys([claim for claim in (*self._waiting, *unannounced) if not claim.ending])
        due, weight = [], 0
        for claim in self._waiting:
            announce_at = 0 if _holds_up_a_rate(claim) else claim.started_at + _RUNNING_AFTER
            if now >= (told_at[claim] + _NEWS_INTERVAL if claim in told_at else announce_at):
                if weight >= _HEAVIEST_BATCH:
                    self._look_at = now
                    break
                due.append(claim)
                weight += 1 + len(claim.logs)
        for claim in due:
            del self._waiting[claim]
        return due

    def _send(self, now: float, claims: list[Claim]) -> None:
        # Copies, because the runner's messages keep changing the claims meanwhile.
        copies = {_snapshot(claim, is_muted=claim in self._muted): claim for claim in claims}

        def work() -> tuple[list[list[Claim]], list[Claim]]:
            return refusals.isolate(list(copies), partial(progress.store_news, clusters.get(self._cluster_name)))

        def on_done(answer: tuple[list[list[Claim]], list[Claim]]) -> None:
            stored = {copies[snapshot]: len(snapshot.logs) for some in answer[0] for snapshot in some}
            refused = {copies[snapshot] for snapshot in answer[1]}
            for claim, count in stored.items():
                _forget_lines(claim, count)
            # One that is refused even without its lines and progress is left alone until it ends.
            told = stored.keys() | (refused & self._muted)
            self._muted |= refused
            self._told_at |= dict.fromkeys(told, now)
            self._waiting |= dict.fromkeys([claim for claim in claims if claim not in told])
            for job in (claim.job for claim in refused):
                message = f"The database refused the log or progress of {job.name} {job.id}. They wait until it ends."
                self._troubles.note("write_refused", message, lasts=refusals.SHOWN_FOR)

        self._thread.ask("store logs and progress", work, on_done, lambda: on_done(([], [])))


def _holds_up_a_rate(claim: Claim) -> bool:
    """Until the database hears that it has begun, its start counts from the latest possible time."""
    return bool(claim.permit and claim.permit.rate_use and not claim.ending)


def _snapshot(claim: Claim, *, is_muted: bool) -> Claim:
    snapshot = Claim(claim.job, claim.token, claim.lane, claim.priority, claim.claimed_at, claim.started_at)
    snapshot.permit = claim.permit
    if not is_muted:
        snapshot.logs, snapshot.progress = list(claim.logs), claim.progress
    return snapshot


def _forget_lines(claim: Claim, stored: int) -> None:
    """Not once it has ended: another thread may be reading it then."""
    if stored and not claim.ending:
        claim.job = claim.job._replace(log_lines=claim.job.log_lines + stored)
        del claim.logs[:stored]
