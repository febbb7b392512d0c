"""Polling, which is the truth behind all hints: which buckets have work, and which claims are still ours."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple
from uuid import UUID

from jobmaster.conf import get_settings
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.notifications import Topic
from jobmaster.store.jobs import claim
from jobmaster.values.attempts import Claim
from jobmaster.worker.database.thread import DatabaseThread

# However many hints come, and however bloated the table, looking takes at most this share of the thread's time.
_TIME_SHARE = 0.2
_MOST_POLLS_PUT_OFF = 10
# Now and then all our rows are read, and not only those we know of: a claim may commit long after we gave up on it.
_POLLS_BETWEEN_FULL_CHECKS = 30
# A claim younger than this is not worth a look: most are over by the time the answer comes.
_SETTLING_IN = 0.1


class ClockReading(NamedTuple):
    """The database's time, this host's monotonic time then, and how long it took to ask."""

    now: datetime
    monotonic: float
    round_trip: float

    def at(self, monotonic: float) -> datetime:
        return self.now + timedelta(seconds=monotonic - self.monotonic)


@dataclass
class Findings:
    cluster: ClusterConfig
    # None if the buckets were not surveyed.
    reading: ClockReading | None = None
    due: list[tuple[str, int]] = field(default_factory=list)
    keyed_due: list[tuple[str, int]] = field(default_factory=list)
    # When the next job that is not yet due will be, on the monotonic clock.
    next_due_at: float = math.inf
    # The claims that were looked for, or None for all of ours, and the rows that were found.
    checked: list[Claim] | None = None
    rows: dict[tuple[str, str], bool] = field(default_factory=dict)


class Poller:
    def __init__(
        self, cluster_name: str, worker_id: UUID, thread: DatabaseThread, on_findings: Callable[[Findings], None]
    ) -> None:
        self._cluster_name = cluster_name
        self._worker_id = worker_id
        self._thread = thread
        self._on_findings = on_findings
        self._poll = get_settings().worker.poll_interval.total_seconds()
        self._survey_at = self._check_at = self._not_before = 0.0
        self._full_check_at = time.monotonic() + _POLLS_BETWEEN_FULL_CHECKS * self._poll
        self._is_looking = False

    @property
    def has_something_to_check(self) -> bool:
        return not (self._survey_at and self._check_at)

    def hear(self, topic: str) -> None:
        if topic in (Topic.BUCKETS, Topic.ANYTHING):
            self._survey_at = 0
        if topic in (Topic.CLAIMS, Topic.ANYTHING):
            self._check_at = 0

    def doubt(self) -> None:
        """A claim has failed, and may have been committed all the same."""
        self._full_check_at = self._check_at = 0

    def step(self, now: float, claims: Collection[Claim], *, is_working: bool) -> float:
        """Returns when to call again."""
        if self._is_looking:
            return math.inf
        survey_at = self._survey_at if is_working else math.inf
        if now < (look_at := max(min(survey_at, self._check_at), self._not_before)):
            return look_at
        survey = now >= survey_at
        if survey:
            self._survey_at = now + self._poll
        to_check: list[Claim] | None = []
        if now >= self._check_at:
            claimed_by = now - _SETTLING_IN if self._check_at else now
            to_check = [one for one in claims if one.claimed_at <= claimed_by and not one.ending]
            self._check_at = now + self._poll
            if now >= self._full_check_at:
                to_check, self._full_check_at = None, now + _POLLS_BETWEEN_FULL_CHECKS * self._poll
        self._is_looking = True
        self._thread.ask("look for work", partial(self._look, survey, to_check), self._on_done, self._on_failure)
        return math.inf

    def _look(self, survey: bool, to_check: list[Claim] | None) -> tuple[Findings, float]:
        began = time.monotonic()
        findings = Findings(cluster := clusters.get(self._cluster_name), checked=to_check)
        if survey and not cluster.is_archived:
            asked_at, now, here = time.monotonic(), clock.now(cluster.database), time.monotonic()
            findings.reading = ClockReading(now, here, here - asked_at)
            buckets = lanes.survey(cluster, now, any_due_job=True)
            due = [bucket for bucket in buckets if bucket.first_at <= now]
            # A paused lane would take a turn for nothing.
            paused = set(lanes.paused(cluster)) if due else ()
            for bucket in due:
                if bucket.lane not in paused:
                    (findings.keyed_due if bucket.is_keyed else findings.due).append((bucket.lane, bucket.priority))
            waits = [(bucket.next_at - now).total_seconds() for bucket in buckets if bucket.next_at]
            findings.next_due_at = here + min(waits, default=math.inf)
        if to_check != []:
            findings.rows = claim.claimed_by(cluster.database, self._worker_id, to_check)
        return findings, time.monotonic() - began

    def _on_done(self, answer: tuple[Findings, float]) -> None:
        findings, took = answer
        self._is_looking = False
        self._not_before = time.monotonic() + min(took / _TIME_SHARE, _MOST_POLLS_PUT_OFF * self._poll)
        self._survey_at = min(self._survey_at, findings.next_due_at)
        self._on_findings(findings)

    def _on_failure(self) -> None:
        self._is_looking = False
        self._survey_at = 0
        self.doubt()
