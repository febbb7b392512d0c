"""What a worker has to tell the database. It is kept until it is stored, however long the database is away."""

import copy
import math
from collections.abc import Callable

from jobmaster.attempts import Claim
from jobmaster.store import clusters, progress
from jobmaster.store.database import BATCH
from jobmaster.store.settle import Settlement, settle
from jobmaster.worker.clerk import Clerk

# Outcomes wait this long for company, unless somebody is waiting for them.
_LINGER = 0.01
_NEWS_INTERVAL = 0.25
_LOCKED_ROW_PAUSE = 0.25
_MOST_AT_ONCE = 2 * BATCH


class Outbox:
    def __init__(self, cluster_name: str, clerk: Clerk, on_settled: Callable[[list[Claim], Settlement], None]) -> None:
        self.outcomes: list[Claim] = []
        self._cluster_name = cluster_name
        self._clerk = clerk
        self._on_settled = on_settled
        self._send_at = math.inf
        self._locked: list[Claim] = []
        self._retry_locked_at = 0.0
        self._news: set[Claim] = set()
        self._known_to_run: set[Claim] = set()
        self._news_at = 0.0

    def add(self, claims: list[Claim]) -> None:
        self.outcomes += claims
        last = claims[-1]
        self._send_at = min(self._send_at, last.finished_at + (0 if last.job.limited else _LINGER))

    def add_news(self, claim: Claim) -> None:
        self._news.add(claim)

    def step(self, now: float, running: list[Claim]) -> float:
        """Send what is due. `running` are the jobs that take a while. Returns when to call again."""
        if self._clerk.errands:
            return math.inf
        if self._locked and now >= self._retry_locked_at:
            self.outcomes, self._locked, self._send_at = self.outcomes + self._locked, [], now
        if now >= self._news_at and (running or self._news or self._known_to_run):
            self._send_news(now, running)
        if self.outcomes and (now >= self._send_at or len(self.outcomes) >= BATCH):
            self._send_outcomes(now)
        return min(
            self._send_at,
            self._retry_locked_at if self._locked else math.inf,
            self._news_at if running or self._news else math.inf,
        )

    def _send_outcomes(self, now: float) -> None:
        batch, self.outcomes = self.outcomes[:_MOST_AT_ONCE], self.outcomes[_MOST_AT_ONCE:]
        self._send_at = now if self.outcomes else math.inf

        def on_done(settlement: Settlement) -> None:
            if settlement.locked:
                self._locked += settlement.locked
                self._retry_locked_at = now + _LOCKED_ROW_PAUSE
            locked = set(settlement.locked)
            self._on_settled([claim for claim in batch if claim not in locked] if locked else batch, settlement)

        def on_failure() -> None:
            self.outcomes, self._send_at = batch + self.outcomes, now

        self._clerk.ask(lambda: settle(clusters.get(self._cluster_name), batch), on_done, on_failure)

    def _send_news(self, now: float, running: list[Claim]) -> None:
        self._news_at = now + _NEWS_INTERVAL
        self._known_to_run.intersection_update(running)
        unannounced = {c for c in running if c not in self._known_to_run and now - c.started_at >= _NEWS_INTERVAL}
        # What a job that has ended had to say goes with its outcome.
        claims = {claim for claim in self._news if not claim.ending} | unannounced
        self._news = set()
        if not claims:
            return
        # Copies, because the runner's messages keep changing the claims meanwhile.
        copies = {_snapshot(claim): claim for claim in claims}

        def on_done(stored: list[Claim]) -> None:
            told = {copies[snapshot] for snapshot in stored}
            self._known_to_run |= told
            self._news |= claims - told

        self._clerk.ask(
            lambda: progress.report(clusters.get(self._cluster_name), list(copies)), on_done, lambda: on_done([])
        )


def _snapshot(claim: Claim) -> Claim:
    snapshot = copy.copy(claim)
    snapshot.logs = list(claim.logs)
    return snapshot
