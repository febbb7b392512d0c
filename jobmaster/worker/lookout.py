"""Polling, which is the truth behind all hints: which buckets have work, and which claims are still ours."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

from jobmaster.conf import get_settings
from jobmaster.store import claim, clock, clusters, lanes
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.wakeups import Topic
from jobmaster.worker.clerk import Clerk

# However many hints come, looking takes at most this share of the clerk's time.
_TIME_SHARE = 0.2
# Claims are checked this often even by a worker that knows of none: one may have committed after its reply was lost.
_POLLS_BETWEEN_IDLE_CHECKS = 10


@dataclass
class Sighting:
    cluster: ClusterConfig
    due: list[tuple[str, int]] = field(default_factory=list)
    # When the next job that is not yet due will be, on the monotonic clock.
    next_due_at: float = math.inf
    claims: dict[tuple[str, str], bool] | None = None


class Lookout:
    def __init__(self, cluster_name: str, worker_id: UUID, clerk: Clerk, report: Callable[[Sighting], None]) -> None:
        self._cluster_name = cluster_name
        self._worker_id = worker_id
        self._clerk = clerk
        self._report = report
        self._poll = get_settings().worker.poll_interval.total_seconds()
        self._survey_at = self._not_before = self._checked_at = 0.0
        self._wants_check = False
        self._is_looking = False

    @property
    def has_something_to_check(self) -> bool:
        return not self._survey_at or self._wants_check

    def hear(self, topic: str) -> None:
        if topic in (Topic.BUCKETS, Topic.ANYTHING):
            self._survey_at = 0
        if topic in (Topic.CLAIMS, Topic.ANYTHING):
            self._wants_check = True

    def step(self, now: float, *, is_working: bool, holds_claims: bool) -> float:
        """Returns when to call again."""
        if self._is_looking:
            return math.inf
        survey_at = self._survey_at if is_working else math.inf
        check_every = self._poll * (1 if holds_claims else _POLLS_BETWEEN_IDLE_CHECKS)
        check_at = 0 if self._wants_check else self._checked_at + check_every
        if now < (look_at := max(min(survey_at, check_at), self._not_before)):
            return look_at
        survey, check = now >= survey_at, now >= check_at
        if survey:
            self._survey_at = now + self._poll
        if check:
            self._checked_at, self._wants_check = now, False
        self._is_looking = True
        self._clerk.ask(partial(self._look, survey, check), self._on_done, self._on_failure)
        return math.inf

    def _look(self, survey: bool, check: bool) -> tuple[Sighting, float]:
        began = time.monotonic()
        sighting = Sighting(cluster := clusters.get(self._cluster_name))
        if survey and not cluster.is_archived:
            now, here = clock.now(cluster.database), time.monotonic()
            buckets = lanes.survey(cluster, now)
            sighting.due = [(bucket.lane, bucket.priority) for bucket in buckets if bucket.first_at <= now]
            waits = [(bucket.next_at - now).total_seconds() for bucket in buckets if bucket.next_at]
            sighting.next_due_at = here + min(waits, default=math.inf)
        if check:
            sighting.claims = claim.held_by(cluster.database, self._worker_id)
        return sighting, time.monotonic() - began

    def _on_done(self, answer: tuple[Sighting, float]) -> None:
        sighting, took = answer
        self._is_looking = False
        self._not_before = time.monotonic() + min(took / _TIME_SHARE, self._poll)
        self._survey_at = min(self._survey_at, sighting.next_due_at)
        self._report(sighting)

    def _on_failure(self) -> None:
        self._is_looking = False
        self.hear(Topic.ANYTHING)
