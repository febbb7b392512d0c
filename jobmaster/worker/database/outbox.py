"""What a worker has to tell the database. It is kept until it is stored, however long the database is away."""

import copy
import math
from collections.abc import Callable

from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import BATCH
from jobmaster.store.jobs import progress
from jobmaster.store.jobs.settle import Settlement, settle
from jobmaster.values.attempts import Claim
from jobmaster.worker.database.thread import DatabaseThread

# Unless somebody is waiting for them, outcomes gather: between batches, and longer in a backlog.
_BETWEEN_BATCHES, _LINGER_IN_A_BACKLOG = 0.01, 0.2
_NEWS_INTERVAL = 0.25
_LOCKED_ROW_PAUSE = 0.25
_MOST_AT_ONCE = 2 * BATCH
_HEAVIEST_BATCH = 4 * BATCH


class Outbox:
    def __init__(
        self, cluster_name: str, thread: DatabaseThread, on_settled: Callable[[list[Claim], Settlement], None]
    ) -> None:
        self._outcomes: list[Claim] = []
        # Of the outcomes that are not stored yet, less those whose rows are locked.
        self._weight = 0
        self._cluster_name = cluster_name
        self._thread = thread
        self._on_settled = on_settled
        self._send_at, self._sent_at = math.inf, 0.0
        self._locked: list[Claim] = []
        self._retry_locked_at = 0.0
        self._news: set[Claim] = set()
        self._known_to_run: set[Claim] = set()
        self._news_at = 0.0

    @property
    def is_behind(self) -> bool:
        return self._weight > 3 * _MOST_AT_ONCE

    def add(self, claims: list[Claim], *, more_to_come: bool = False) -> None:
        self._outcomes += claims
        self._weight += _weight(claims)
        last = claims[-1]
        gathered_at = last.finished_at + _LINGER_IN_A_BACKLOG if more_to_come else self._sent_at + _BETWEEN_BATCHES
        self._send_at = min(self._send_at, last.finished_at if last.job.limited else gathered_at)

    def add_news(self, claim: Claim) -> None:
        self._news.add(claim)

    def step(self, now: float, running: list[Claim]) -> float:
        """Send what is due. `running` are the jobs that take a while. Returns when to call again."""
        if self._thread.errands:
            return math.inf
        if self._locked and now >= self._retry_locked_at:
            self.add(self._locked)
            self._locked = []
        if now >= self._news_at and (running or self._news or self._known_to_run):
            self._send_news(now, running)
        if self._outcomes and (now >= self._send_at or len(self._outcomes) >= _MOST_AT_ONCE):
            self._send_outcomes(now, self._thread, _MOST_AT_ONCE)
        return min(
            self._send_at,
            self._retry_locked_at if self._locked else math.inf,
            self._news_at if running or self._news else math.inf,
        )

    def share_with(self, idle: DatabaseThread, now: float) -> None:
        """Settling is the slower end, so in a backlog a thread with nothing to do takes a batch too."""
        if self._thread.errands and not idle.errands and len(self._outcomes) >= _MOST_AT_ONCE:
            self._send_outcomes(now, idle, BATCH)

    def _send_outcomes(self, now: float, thread: DatabaseThread, most: int) -> None:
        batch = self._outcomes[:most]
        while len(batch) > 1 and _weight(batch) > _HEAVIEST_BATCH:
            batch = batch[: len(batch) // 2]
        self._outcomes = self._outcomes[len(batch) :]
        self._send_at, self._sent_at = now if self._outcomes else math.inf, now

        def on_done(settlement: Settlement) -> None:
            if settlement.locked:
                self._locked += settlement.locked
                self._retry_locked_at = now + _LOCKED_ROW_PAUSE
            locked = set(settlement.locked)
            done = [claim for claim in batch if claim not in locked] if locked else batch
            self._weight -= _weight(batch)
            self._on_settled(done, settlement)

        def on_failure() -> None:
            self._outcomes, self._send_at = batch + self._outcomes, now

        thread.ask(lambda: settle(clusters.get(self._cluster_name), batch), on_done, on_failure)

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

        self._thread.ask(
            lambda: progress.store_news(clusters.get(self._cluster_name), list(copies)), on_done, lambda: on_done([])
        )


def _weight(claims: list[Claim]) -> int:
    """About how many rows' worth of work it is to store them."""
    return len(claims) + sum([len(c.logs) + len(c.result or "") // 2000 for c in claims if c.logs or c.result])


def _snapshot(claim: Claim) -> Claim:
    snapshot = copy.copy(claim)
    snapshot.logs = list(claim.logs)
    return snapshot
