"""One attempt at a job, as the values that pass from the store to a runner and back."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Final, NamedTuple
from uuid import UUID


class Ending:
    """How an attempt ended. Plain text, because it crosses a pipe for every job."""

    SUCCEEDED: Final = "succeeded"
    ERROR: Final = "error"
    FATAL: Final = "fatal"  # an error that earns no retry
    TIMEOUT: Final = "timeout"
    CRASHED: Final = "crashed"  # its process died
    LOST: Final = "lost"  # its worker vanished
    SNOOZED: Final = "snoozed"
    SUSPENDED: Final = "suspended"  # at the step that its result names or, if it has handed over, at none
    CANCELLED: Final = "cancelled"
    INTERRUPTED: Final = "interrupted"  # stopped for the worker's own reasons
    UNSTARTED: Final = "unstarted"
    UNFIT: Final = "unfit"  # not started, because its arguments do not bind here

    SPEND_A_RETRY: Final = (ERROR, TIMEOUT, CRASHED, LOST)
    NEVER_STARTED: Final = (UNSTARTED, UNFIT)


class Assignment(NamedTuple):
    """A claimed job. A field named for a column is filled from it: times as seconds, ids and payloads as text."""

    id: str
    name: str
    args: str
    kwargs: str
    metadata: str
    attempt: int
    is_last_attempt: bool
    timeout: float
    stop_grace: float
    scheduled_for: float | None
    scheduled_zone: str | None
    log_lines: int
    call_form: int
    waited: float
    limited: bool
    # It has been recovered, has a singleton key or may expire, so it must be known whether it has begun.
    is_watched: bool
    lane: str
    telemetry: str | None
    absorbs_duplicates: bool = False
    # It has retries, and is under no suspicion: if its definition is shared, it runs beside others.
    may_share: bool = False
    # The seconds from its claim within which it must begin, if it may expire.
    expires_in: float | None = None
    # Empty if it is too large to travel with a batch of claims.
    envelope: str | None = None

    @property
    def needs_recorded_start(self) -> bool:
        """Whether it may not be repeated unseen, or others depend on knowing that it has begun."""
        return self.is_last_attempt or self.is_watched or self.absorbs_duplicates


class Origin(NamedTuple):
    """The cluster of some claims, as far as their runner needs to know it."""

    cluster: str
    database: str
    max_result_bytes: int


class Hold(NamedTuple):
    """A claim as its runner has it, for writes of its own."""

    cluster: str
    database: str
    max_result_bytes: int
    job_id: str
    token: str


class LogLine(NamedTuple):
    at: float
    level: int
    logger: str
    message: str


# The result of a fatal ending that did not come from the job's own code.
NEVER_CALLED = '"never called"'


class Outcome(NamedTuple):
    """What a runner says of an attempt. It crosses the pipe as a plain tuple."""

    ending: str
    # JSON text.
    result: str | None = None
    error: str = ""
    traceback: str = ""
    # The seconds that the job asked to wait.
    delay: float | None = None


class Gate(NamedTuple):
    """One key of a singleton, a concurrency limit or a rate limit."""

    kind: str
    key: str


class Permit(NamedTuple):
    """What a claim has taken at its job's gates."""

    gates: list[Gate]
    # The limits hold only for a job that begins before then, on the host's monotonic clock.
    expires_at: float = 0.0
    # The id of its start in a rate, and the rate's period.
    rate_use: tuple[int, float] | None = None
    # Claims that wait in the worker for its slot.
    followers: "deque[Claim] | None" = None


@dataclass(slots=True, eq=False)
class Claim:
    """A worker's hold on a job, and what became of it. Times are on the host's monotonic clock."""

    job: Assignment
    token: str
    lane: str
    priority: int
    claimed_at: float
    started_at: float = 0.0
    finished_at: float = 0.0
    ending: str = ""
    result: str | None = None
    error: str = ""
    traceback: str = ""
    delay: float | None = None
    progress: dict[str, Any] | None = None
    logs: list[LogLine] = field(default_factory=list)
    # Its next attempt is to have a process of its own.
    runs_alone: bool = False
    # The database refuses its row among the job's failures.
    skips_failure_row: bool = False
    permit: Permit | None = None

    def end(self, ending: str, at: float, error: str = "") -> "Claim":
        self.ending, self.finished_at, self.error = ending, at, error
        return self

    @property
    def waited(self) -> float:
        waited = self.job.waited + self.started_at - self.claimed_at
        return waited if waited > 0 else 0.0


# A job's place in its bucket: its `run_after` and id.
Place = tuple[datetime, str]


@dataclass(frozen=True)
class Claimant:
    """A worker, and what it can run."""

    worker_id: UUID
    names: frozenset[str]
    runs_occurrences: bool = True
    unfit_call_forms: frozenset[int] = frozenset()
    # Those of these jobs that may share a process are all that it takes, or else are what it leaves.
    shared_names: frozenset[str] = frozenset()
    takes_shared: bool = False


class Batch(NamedTuple):
    claims: list[Claim]
    # For each priority, the place of the last job taken.
    reached: dict[int, Place]


class KeyedBatch(NamedTuple):
    claims: list[Claim]
    # Claimed too, but each may begin only when a job with the same queue in its permit has ended.
    followers: list[deque[Claim]]
    # For each priority, the turn that was served last.
    reached: dict[int, int]
    # The priorities that may have more.
    has_more: set[int]
    # When the rate of a job that was left queued opens, on the host's monotonic clock.
    opens_at: float
    # How many keys it found full.
    turned_away: int = 0
    # The turn of each of the claims.
    turns: tuple[int, ...] = ()
    # Somebody kept a gate's lock, so nothing was done.
    was_locked_out: bool = False
