"""The transaction of an atomic job, as its runner makes it. It ends with the job's fenced success."""

import inspect
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import connections, transaction
from django.db.models import F

from jobmaster.api import registry
from jobmaster.api.context import Progress
from jobmaster.conf import get_settings
from jobmaster.exceptions import ClaimLost, Fail, InvalidOption
from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects, job_rows
from jobmaster.store.db.dialects import postgresql_atomic, postgresql_attempts
from jobmaster.store.db.transactions import atomic, table
from jobmaster.store.jobs.fence import commit_once, fence, is_strict, require_unbroken
from jobmaster.store.jobs.progress import Timeline, store_lines
from jobmaster.store.jobs.settle import settle_portably
from jobmaster.values.attempts import Assignment, Claim, Ending, Hold, LogLine, Outcome
from jobmaster.values.spec import JobSpec


class CancelledInTime(ClaimLost):
    """The job was cancelled, or taken away, before its commit, though its worker had not heard of that yet."""


class AtomicAttempt:
    def __init__(self, job: Assignment, hold: Hold) -> None:
        now = time.monotonic()
        # What it has also told the supervisor, which may not have stored it yet.
        self.lines: list[LogLine] = []
        self.progress: Progress | None = None
        # Set as soon as it is known to have committed.
        self.success: Outcome | None = None
        # Called after the rollback.
        self.on_failure: Callable[[BaseException], None] | None = None
        self._hold, self._connection = hold, connections[hold.database]
        self._claim = Claim(job, hold.token, job.lane, 0, now, started_at=now)
        # It is not, inside a test's transaction.
        self._is_outermost = not self._connection.in_atomic_block

    def run(self, spec: JobSpec, work: Callable[[], Outcome]) -> None:
        db = self._hold.database
        try:
            spec.require_database(self._hold.cluster, db)
        except InvalidOption as error:
            # It was enqueued before it was made atomic, or as another job's failure handler.
            raise Fail(str(error)) from None
        if is_strict(self._connection) and not self._claim.job.needs_recorded_start:
            # No news will reach its row, so it would never be shown as running.
            with atomic(db):
                postgresql_attempts.start(db, [self._claim])
        try:
            commit_once(self._hold, work, self._record, self._is_recorded, self._note_success)
        except BaseException as error:
            if self.on_failure and not self.success:
                self.on_failure(error)
            raise

    def guarded(self, definition: registry.Definition) -> Callable[..., Any]:
        """Its function, with a savepoint of its own if middleware could catch what it raises."""
        db = self._hold.database

        def call(*args: Any, **kwargs: Any) -> Any:
            value = definition.func(*args, **kwargs)
            if inspect.iscoroutine(value):
                value.close()
                raise Fail(f"{definition.name} returned a coroutine, and an async job cannot be atomic.")
            require_unbroken(self._connection)
            return value

        has_middleware = get_settings().middleware or definition.middleware
        return transaction.atomic(using=db)(call) if has_middleware else call

    def _note_success(self, outcome: Outcome) -> None:
        self.success = outcome

    def _record(self, outcome: Outcome) -> None:
        claim = self._claim
        # A copy, since the job's threads may still be logging.
        claim.logs, claim.progress = list(self.lines), self.progress
        claim.end(Ending.SUCCEEDED, time.monotonic(), outcome.error).result = outcome.result
        if not dialects.of_connection(self._connection).has_job_statements:
            self._record_portably()
            return
        has_words = bool(claim.logs or claim.error)
        stored = postgresql_atomic.succeed(self._connection, claim, commits=self._is_outermost and not has_words)
        if not stored:
            raise CancelledInTime
        if has_words:
            self._add_words(stored[1], Timeline(stored[0], claim.finished_at))

    def _add_words(self, had: int, timeline: Timeline) -> None:
        claim = self._claim
        store_lines(self._cluster, {claim: had}, timeline)
        columns = {"error": claim.error, "log_lines": max(had, claim.job.log_lines + len(claim.logs))}
        job_rows.update(self._hold.database, {UUID(claim.job.id): columns})

    def _record_portably(self) -> None:
        db, claim = self._hold.database, self._claim
        try:
            if fence(self._hold):
                raise CancelledInTime
        except ClaimLost:
            raise CancelledInTime from None
        timeline = Timeline.of(db)
        due_at = max(table(Job, db).values_list("run_after", "created_at").get(pk=claim.job.id))
        claim.job = claim.job._replace(waited=(timeline.at(claim.started_at) - due_at).total_seconds())
        settle_portably(self._cluster, [claim], timeline)

    @property
    def _cluster(self) -> ClusterConfig:
        """A success needs none of its settings."""
        return ClusterConfig(name=self._hold.cluster, database=self._hold.database)

    def _is_recorded(self) -> bool:
        """Its run time, to the microsecond, tells this success from that of a worker which has taken the job over."""
        row = table(Job, self._hold.database).filter(pk=self._hold.job_id, status=Job.Status.SUCCEEDED)
        took = row.values_list(F("finished_at") - F("started_at"), flat=True)
        return any(abs(one - postgresql_atomic.run_time(self._claim)) <= timedelta.resolution for one in took)
