"""What a worker has to tell the database. It is kept until it is stored, however long the database is away."""

import math
from collections.abc import Callable
from functools import partial

from jobmaster.process.troubles import Troubles
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import BATCH
from jobmaster.store.jobs.settle import Settlement, settle
from jobmaster.values.attempts import Claim
from jobmaster.worker.database import refusals
from jobmaster.worker.database.news import News
from jobmaster.worker.database.thread import DatabaseThread

# Unless somebody is waiting for them, outcomes gather: between batches, and longer in a backlog.
_BETWEEN_BATCHES, _LINGER_IN_A_BACKLOG = 0.01, 0.2
_LOCKED_ROW_PAUSE = 0.25
_MOST_AT_ONCE = 2 * BATCH
_HEAVIEST_BATCH = 4 * BATCH
# Mending takes several statements for each outcome, and the others must not wait long for it.
_MOST_MENDED_AT_ONCE = 10
_UNMENDABLE_PAUSE = 2.0
# An outcome that is still not stored after this long is a trouble.
OVERDUE = 30.0


class Outbox:
    def __init__(
        self,
        cluster_name: str,
        thread: DatabaseThread,
        troubles: Troubles,
        on_settled: Callable[[list[Claim], Settlement], None],
    ) -> None:
        self._outcomes: list[Claim] = []
        # Of the outcomes that are not stored yet, less those whose rows are locked.
        self._weight = 0
        self._cluster_name = cluster_name
        self._thread = thread
        self._troubles = troubles
        self._on_settled = on_settled
        self._send_at, self._sent_at = math.inf, 0.0
        self._most_at_once = _MOST_AT_ONCE
        self._locked: list[Claim] = []
        self._retry_locked_at = 0.0
        # Each with when to try to mend it.
        self._refused: dict[Claim, float] = {}
        self._news = News(cluster_name, thread, troubles)

    @property
    def is_behind(self) -> bool:
        return self._weight > 3 * _MOST_AT_ONCE

    def add(self, claims: list[Claim], *, more_to_come: bool = False) -> None:
        self._outcomes += claims
        self._weight += _weight(claims)
        last = claims[-1]
        gathered_at = last.finished_at + _LINGER_IN_A_BACKLOG if more_to_come else self._sent_at + _BETWEEN_BATCHES
        is_awaited = any(claim.permit for claim in claims)
        self._send_at = min(self._send_at, last.finished_at if is_awaited else gathered_at)

    def add_news(self, claim: Claim) -> None:
        self._news.add(claim)

    def step(self, now: float, running: list[Claim]) -> float:
        """Send what is due. `running` are the jobs that take a while. Returns when to call again."""
        if self._thread.errands:
            return math.inf
        if self._locked and now >= self._retry_locked_at:
            self._note_if_overdue(self._locked[0], now, "another transaction has locked its row")
            self.add(self._locked)
            self._locked = []
        if self._outcomes and (now >= self._send_at or len(self._outcomes) >= _MOST_AT_ONCE):
            self._send_outcomes(now, self._thread, self._most_at_once)
        if due := [claim for claim, at in self._refused.items() if at <= now]:
            self._mend(now, due[:_MOST_MENDED_AT_ONCE])
        return min(
            self._send_at,
            self._retry_locked_at if self._locked else math.inf,
            self._news.step(now, running),
            *self._refused.values(),
        )

    def share_with(self, idle: DatabaseThread, now: float) -> None:
        """Settling is the slower end, so in a backlog a thread with nothing to do takes a batch too."""
        if self._thread.errands and not idle.errands and len(self._outcomes) >= _MOST_AT_ONCE:
            self._send_outcomes(now, idle, min(BATCH, self._most_at_once))

    def _send_outcomes(self, now: float, thread: DatabaseThread, most: int) -> None:
        batch = self._outcomes[:most]
        while len(batch) > 1 and _weight(batch) > _HEAVIEST_BATCH:
            batch = batch[: len(batch) // 2]
        self._outcomes = self._outcomes[len(batch) :]
        self._send_at, self._sent_at = now if self._outcomes else math.inf, now

        def work() -> tuple[list[tuple[list[Claim], Settlement]], list[Claim]]:
            cluster = clusters.get(self._cluster_name)
            return refusals.isolate(batch, lambda some: (some, settle(cluster, some)))

        def on_done(answer: tuple[list[tuple[list[Claim], Settlement]], list[Claim]]) -> None:
            self._most_at_once = min(2 * self._most_at_once, _MOST_AT_ONCE)
            for some, settlement in answer[0]:
                self._take_answer(some, settlement, now)
            self._refused |= dict.fromkeys(answer[1], now)

        def on_failure() -> None:
            # What looks like an outage may be one outcome that always times out. So the others get a try without it.
            self._outcomes, self._send_at = self._outcomes + batch, now
            self._most_at_once = max(1, len(batch) // 2)
            self._note_if_overdue(batch[0], now, "each try fails")

        thread.ask("store outcomes", work, on_done, on_failure)

    def _take_answer(self, sent: list[Claim], settlement: Settlement, now: float) -> None:
        self._weight -= _weight(sent)
        if settlement.locked:
            self._locked += settlement.locked
            self._retry_locked_at = now + _LOCKED_ROW_PAUSE
            locked = set(settlement.locked)
            sent = [claim for claim in sent if claim not in locked]
        self._on_settled(sent, settlement)

    def _mend(self, now: float, claims: list[Claim]) -> None:
        def on_done(claim: Claim, mended: refusals.Mended) -> None:
            subject = f"The database refused the outcome of {claim.job.name} {claim.job.id} ({mended.refusal})"
            if mended.settlement is None:
                self._refused[claim] = now + _UNMENDABLE_PAUSE
                self._troubles.note("outcome_not_stored", f"{subject} in any form. The worker keeps trying.")
                return
            if mended.refusal:
                message = f"{subject}. The job's error says what was left out."
                self._troubles.note("write_refused", message, lasts=refusals.SHOWN_FOR)
            self._take_answer([claim], mended.settlement, now)

        def mend(claim: Claim) -> refusals.Mended:
            return refusals.mend(clusters.get(self._cluster_name), claim)

        for claim in claims:
            del self._refused[claim]
            try_again = partial(self._refused.__setitem__, claim, now + _UNMENDABLE_PAUSE)
            self._thread.ask("store outcomes", partial(mend, claim), partial(on_done, claim), try_again)

    def _note_if_overdue(self, claim: Claim, now: float, why: str) -> None:
        if now - claim.finished_at > OVERDUE:
            message = f"The outcome of {claim.job.name} {claim.job.id} is not stored yet: {why}."
            self._troubles.note("outcome_not_stored", message)


def _weight(claims: list[Claim]) -> int:
    """About how many rows' worth of work it is to store them."""
    return len(claims) + sum([len(c.logs) + len(c.result or "") // 2000 for c in claims if c.logs or c.result])
