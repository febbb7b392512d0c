"""What a storm leaves: the ledger that its jobs and producers wrote, and the rows in its three databases."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from psycopg.rows import namedtuple_row

from jobmaster.worker.database.outbox import OVERDUE
from jobmaster.worker.runner.connections import TRUSTED_IDLE
from tests.faults.injections import EVERYONE, LONG
from tests.faults.site import ALIASES, LEASE
from tests.lab.ledger import Ledger
from tests.support.waiting import wait_for

_JOBS = """
    SELECT id::text, name, cluster, status, args, kwargs, attempts, max_retries, retries_used, result, error,
        on_failure, recovered, blocked_on, date_part('epoch', timeout) AS timeout, scheduled_for,
        metadata -> 'missed' AS missed, singleton_key, concurrency_key, concurrency_limit, rate_key, rate_limit,
        metadata ->> 'book' AS book, expires_at, idempotency_key,
        name SIMILAR TO '(storm.task|jobmaster.celery|celery).%' AS is_of_celery,
        ARRAY(SELECT parent_id::text FROM jobmaster_dependency WHERE job_id = job.id) AS parents,
        ARRAY(SELECT ARRAY[attempt::text, kind] FROM jobmaster_failure WHERE job_id = job.id ORDER BY id) AS failures
    FROM jobmaster_job AS job
"""
_SLEEPING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


@dataclass(slots=True)
class Run:
    name: str
    attempt: int
    worker: int
    runner: int
    began: float
    last_seen: float
    # "returned", "raised" as planned, "suspended", "stopped" by an exception from outside, or "vanished".
    how: str = "vanished"
    # Its statement met an earlier run's.
    overlapped: bool = False
    changes_seen: int | None = None
    # Its job's row shows that it was lost to a fault which was not close to it in time.
    has_a_distant_cause: bool = False
    # By event: its steps, items and callbacks.
    said: dict[str, list] = field(default_factory=lambda: defaultdict(list))


@dataclass(slots=True)
class Enqueued:
    kind: str
    is_committed: bool
    began: float
    # A moment before the commit.
    written_at: float


class Evidence:
    def __init__(self, storm):
        self.storm = storm
        self.runs, self.enqueued, self.children = defaultdict(list), defaultdict(list), set()
        self.task_starts = []
        # A statement that has outlived its job is given the time to commit.
        wait_for(lambda: not storm.site.total(_SLEEPING, aliases=ALIASES[:1]))
        notes = [text.split() for (text,) in storm.site.query("SELECT text FROM lab_note")]
        self.late_effects = [words[-1] for words in notes if words[0] == "late"]
        self._read_ledger({words[0] for words in notes})
        rows = []
        for alias in ALIASES:
            with storm.site.connect(alias) as connection:
                rows += connection.cursor(row_factory=namedtuple_row).execute(_JOBS)
        self.rows = [row for row in rows if not row.is_of_celery]
        self.task_rows = [row for row in rows if row.is_of_celery]
        self.jobs = {row.id: row for row in self.rows}
        self._find_distant_causes()
        self.schedules = storm.site.query("SELECT name, created_at FROM jobmaster_schedule")
        ((self.ended_at,),) = storm.site.query("SELECT now()", aliases=ALIASES[:1])

    def _read_ledger(self, committed):
        by_name = {}
        for entry in Ledger(self.storm.folder).entries():
            at = entry["at"]
            if entry["event"] == "enqueued":
                for kind, ids in entry["ids"].items():
                    enqueued = Enqueued(kind, entry["transaction"] in committed, entry["began"], at)
                    for pk in ids:
                        self.enqueued[pk].append(enqueued)
            elif entry["event"] == "task":
                self.task_starts.append(entry)
            elif entry["event"] == "start":
                by_name[entry["run"]] = Run(entry["run"], entry["attempt"], entry["worker"], entry["pid"], at, at)
                self.runs[entry["job"]].append(by_name[entry["run"]])
            else:
                run = by_name[entry["run"]]
                run.last_seen, run.how = at, entry.get("how", run.how)
                run.overlapped |= entry["event"] == "overlap"
                run.changes_seen = entry.get("changes", run.changes_seen)
                run.said[entry["event"]] += [entry["what"]] if "what" in entry else []
                self.children.add(entry.get("child"))
        self.children.discard(None)

    def _find_distant_causes(self):
        faults, first_seen = defaultdict(list), {}
        for fault in self.storm.faults:
            faults[fault.strike.excuses].append(fault)
        for run in (run for runs in self.runs.values() for run in runs):
            first_seen[run.worker, run.runner] = min(run.began, first_seen.get((run.worker, run.runner), math.inf))
        for row in self.rows:
            for run, following in pairwise([*self.runs_of(row.id), None]):
                kinds = {kind for attempt, kind in row.failures if int(attempt) == run.attempt}
                repeated_at = following.began if following else math.inf
                if run.how == "returned" and row.recovered:
                    # A busy worker still had the outcome when it vanished, and the job was left alone until then.
                    until = min(run.last_seen + OVERDUE, repeated_at)
                    run.has_a_distant_cause = any(run.last_seen < fault.began < until for fault in faults[run.worker])
                elif run.how == "vanished" and kinds & {"lost", "crashed"}:
                    # It was still at work when its process was struck, though it had long written nothing.
                    own, until = faults[run.worker] + faults[run.runner], min(run.began + row.timeout, repeated_at)
                    run.has_a_distant_cause = any(run.last_seen < fault.began < until for fault in own)
                elif "timeout" in kinds:
                    # A connection that its runner had during a silence stays dead, and gives no sign of it.
                    since = max(run.began - TRUSTED_IDLE, first_seen[run.worker, run.runner])
                    silences = (fault for fault in faults[run.worker] if fault.kind == "silent network")
                    run.has_a_distant_cause = any(since < fault.ended < run.began for fault in silences)

    def met_a_fault(self, run):
        """A lease may lapse a little after a fault, and a locked row may keep an outcome waiting for the next one."""
        faults = (fault for fault in self.storm.faults if fault.strike.excuses in (EVERYONE, run.worker, run.runner))
        near = (fault.began - LONG - 1 <= run.last_seen and run.began <= fault.ended + LEASE for fault in faults)
        return run.has_a_distant_cause or any(near)

    def runs_of(self, pk):
        return self.runs.get(pk, [])
