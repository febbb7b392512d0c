"""The audit: each check takes the evidence of a storm, and yields a job's id, or None, and what is wrong."""

import json
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import psutil

from jobmaster.values import payload
from jobmaster.worker.runner.protocol import BACKSTOP
from tests.faults import celery_tasks, exactly_once, sharing, terms
from tests.faults.injections import EVERYONE, LONG
from tests.faults.jobs import CHILD_COMMAND, STATEMENT_SECONDS
from tests.faults.producer import DELAY
from tests.faults.site import LEASE, REFUSED_LINE

FINISHED = ("succeeded", "failed", "cancelled", "skipped")
_QUERYING = ("storm.stuck", "storm.shared.queries")
_ENQUEUED_BY_OTHERS = ("storm.tick", "storm.mourn", "storm.page")
_NEVER_END = ("storm.hang", "storm.stuck")
# A frozen job may reach its first line this long after it began, so three periods' starts may fall in this window.
_START_DELAY = 1.5
_RATE_WINDOW, _RATE_PERIODS = 3 - _START_DELAY, 3
# The others may only have to wait for a core.
_PROMPT_WINDOW = 0.5
# Not counting the time in which a fault may keep the job from starting.
LONGEST_ABSORBING = 2 * LONG
# A transaction that is cut off keeps its rows for this long.
_IDLE_IN_TRANSACTION = 10


class Finding(NamedTuple):
    check: str
    job: str | None
    cause: str


def committed_jobs_exist_once(evidence):
    for pk, times in evidence.enqueued.items():
        if any(time.is_committed for time in times) and pk not in evidence.jobs:
            yield pk, "was committed, and is in no database"
    for pk, copies in Counter(row.id for row in evidence.rows).items():
        if copies > 1:
            yield pk, f"is in {copies} databases"


def nothing_uncommitted_exists_or_ran(evidence):
    for pk in evidence.jobs.keys() | evidence.runs.keys():
        row = evidence.jobs.get(pk)
        committed = [time for time in evidence.enqueued.get(pk, []) if time.is_committed]
        if not committed and not (row and row.name in _ENQUEUED_BY_OTHERS):
            yield pk, "was never committed"
        # A repeated request returns a job that may have run already.
        for time in committed[:1] if row and row.idempotency_key else committed:
            due = max(time.written_at, time.began + (DELAY if time.kind == "delayed" else 0))
            if any(run.began < due for run in evidence.runs_of(pk)):
                yield pk, "ran before it was committed and due"


def everything_finished(evidence):
    for row in evidence.rows:
        if row.status not in FINISHED:
            yield row.id, f"is still {row.status}"
    for (what,) in evidence.storm.work_left:
        yield None, f"left to run, migrate or archive: {what}"


def outcomes_are_true(evidence):
    for row in evidence.rows:
        runs, kinds = evidence.runs_of(row.id), [kind for _, kind in row.failures]
        if row.status == "succeeded":
            if not any(run.name == (row.result or {}).get("run") and run.how == "returned" for run in runs):
                yield row.id, "succeeded, with a result that none of its runs returned"
        elif row.status in FINISHED and not row.error:
            yield row.id, f"is {row.status} without a reason"
        elif row.status == "failed" and len(kinds) - kinds.count("snoozed") <= row.max_retries:
            yield row.id, "failed with retries left"
        elif row.status == "cancelled" and all(evidence.jobs[pk].status == "succeeded" for pk in row.parents):
            yield row.id, "was cancelled, though no parent failed"
        elif row.status in ("cancelled", "skipped") and runs:
            yield row.id, f"is {row.status}, and ran"


def each_attempt_has_one_outcome(evidence):
    """A write by a claim that was no longer current gives an attempt a second outcome, or turns the count back."""
    for row in evidence.rows:
        outcomes = [int(attempt) for attempt, _ in row.failures]
        outcomes += [row.result["attempt"]] if row.status == "succeeded" and row.result else []
        if row.status in FINISHED and outcomes != list(range(1, row.attempts + 1)):
            yield row.id, f"has {row.attempts} attempts, and outcomes for {outcomes}"


def starts_are_counted(evidence):
    """Only one start can go unrecorded, and none of a job that may not be repeated unseen."""
    for row in evidence.rows:
        starts = sum(run.how != "suspended" for run in evidence.runs_of(row.id))
        # A claim takes its room under a limit, so such a job begins like any other, but only a recovery can repeat it.
        is_limited = row.singleton_key or ((row.concurrency_key or row.rate_key) and not row.recovered)
        if not row.max_retries and starts > 1:
            yield row.id, f"has max_retries=0, and started {starts} times"
        elif starts > row.attempts + (0 if is_limited or not row.max_retries else 1):
            yield row.id, f"started {starts} times, with {row.attempts} on record"


def repeats_have_a_cause(evidence):
    """A run that did not fail by plan, and whose outcome is not the job's, must have met a fault in its own process."""
    for row in evidence.rows:
        for run in evidence.runs_of(row.id):
            is_outcome = row.result and row.result["run"] == run.name
            if is_outcome or run.how in ("raised", "suspended") or row.name in _NEVER_END or row.status not in FINISHED:
                continue
            if row.name.startswith("storm.atomic.") and [str(run.attempt), "error"] in row.failures:
                # It has returned, and then lost its connection before its commit.
                continue
            if not row.name.startswith("storm.shared.") and not evidence.met_a_fault(run):
                yield row.id, f"lost its run {run.name} to no fault"


def timeouts_held(evidence):
    for row in evidence.rows:
        for run in evidence.runs_of(row.id):
            if (took := run.last_seen - run.began) > row.timeout + BACKSTOP + 0.25:
                yield row.id, f"ran for {took:.1f} s with a timeout of {row.timeout:g} s"


def stopped_statements_ended(evidence):
    """Each outlasts its job's timeout many times over. Only a silent network keeps the server from hearing of that."""
    silences = [fault for fault in evidence.storm.faults if fault.kind == "silent network"]
    runs = [(row.id, run) for row in evidence.rows if row.name in _QUERYING for run in evidence.runs_of(row.id)]
    cut_off = {
        pk: run
        for pk, run in runs
        for fault in silences
        if fault.strike.excuses == run.worker and fault.began - LEASE <= run.began <= fault.ended
    }
    for pk in set(evidence.late_effects) - cut_off.keys():
        yield pk, "was stopped, and its statement committed"
    for pk, run in runs:
        if run.overlapped and not any(0 < run.began - one.began < STATEMENT_SECONDS + 1 for one in cut_off.values()):
            yield pk, "began while the statement of an earlier job was still at work, under a limit of one"


def refusals_hit_only_their_cause(evidence):
    """The culprit keeps its ending too, and says what was left out."""
    for row in evidence.rows:
        is_culprit, was_refused = row.kwargs.get("says") == REFUSED_LINE, "refused this outcome" in row.error
        if was_refused and not is_culprit:
            yield row.id, "lost part of its outcome, for another job's fault"
        elif is_culprit and row.status not in FINISHED:
            yield row.id, "never had its outcome stored"
        elif is_culprit and row.status == "succeeded" and not was_refused:
            yield row.id, "does not say that a part of its outcome was refused"
        elif is_culprit and row.status != "succeeded" and was_refused:
            yield row.id, f"is {row.status}, though only a line of its log was refused"


def hot_keys_kept_running(evidence):
    """A job may go on absorbing for as long as nobody can start it, as when the worker that has claimed it vanishes."""
    holds = sorted((fault.began, until) for fault in evidence.storm.faults if (until := _may_hold_a_job_until(fault)))
    for pk, times in _hot(evidence):
        first, last = min(time.began for time in times), max(time.began for time in times)
        free, free_since = 0, first
        for began, until in takewhile(lambda hold, last=last: hold[0] < last, holds):
            free, free_since = free + max(0, began - free_since), max(free_since, until)
        free += max(0, last - free_since)
        if free > LONGEST_ABSORBING and not evidence.jobs[pk].recovered:
            yield pk, f"absorbed duplicates for {last - first:.1f} s, {free:.1f} s of it with no fault in its way"


def _may_hold_a_job_until(fault):
    if fault.strike.excuses == EVERYONE:
        return fault.ended + LEASE
    if fault.kind == "silent network" and "worker" in fault.strike.victim:
        return fault.began + _IDLE_IN_TRANSACTION
    if fault.kind in ("SIGSTOP of a supervisor", "SIGSTOP of a whole worker", "long transaction"):
        return fault.ended
    return None


def every_change_was_seen(evidence):
    for pk, times in _hot(evidence):
        if not evidence.runs_of(pk) and evidence.jobs[pk].status != "failed":
            yield pk, "absorbed changes, and never ran"
        for run in evidence.runs_of(pk):
            if run.changes_seen not in (None, len(times)):
                yield pk, f"saw {run.changes_seen} of the {len(times)} changes that it absorbed"


def _hot(evidence):
    """Each job of the hot key, with the committed calls that returned it."""
    for pk, times in evidence.enqueued.items():
        if pk in evidence.jobs and (committed := [time for time in times if time.kind == "hot" and time.is_committed]):
            yield pk, committed


def limits_held(evidence):
    edges, starts, prompt_starts = defaultdict(list), defaultdict(list), defaultdict(list)
    for row in evidence.rows:
        for run in evidence.runs_of(row.id):
            for key, limit in ((row.singleton_key, 1), (row.concurrency_key, row.concurrency_limit)):
                if key:
                    edges[key, limit] += [(run.began, 1, row.id), (run.last_seen + 1e-9, -1, row.id)]
            if row.rate_key:
                starts[row.rate_key, row.rate_limit].append((run.began, row.id))
                if not evidence.met_a_fault(run):
                    prompt_starts[row.rate_key, row.rate_limit].append((run.began, row.id))
    for (key, limit), changes in edges.items():
        running = 0
        for _, change, pk in sorted(changes):
            running += change
            if change > 0 and running > limit:
                yield pk, f"made {running} at once for the key {key}, whose limit is {limit}"
    yield from _too_many_starts(starts, _RATE_WINDOW, _RATE_PERIODS)
    yield from _too_many_starts(prompt_starts, _PROMPT_WINDOW, 1)


def _too_many_starts(starts, window, periods):
    for (key, limit), times in starts.items():
        times.sort()
        for position, (at, pk) in enumerate(times):
            if (within := bisect_right(times, (at + window,)) - position) > limit * periods:
                yield pk, f"was the first of {within} starts in {window} s for the key {key}, at {limit}/s"


def dependants_waited(evidence):
    for row in evidence.rows:
        for run in evidence.runs_of(row.id):
            # A job that joins others has them as parents, and runs once to enqueue them.
            for pk in row.parents if run.how == "returned" or not row.name.startswith("storm.book.") else ():
                ends = [earlier.last_seen for earlier in evidence.runs_of(pk) if earlier.how == "returned"]
                if evidence.jobs[pk].status != "succeeded" or min(ends, default=math.inf) > run.began:
                    yield row.id, f"ran before its parent {pk} had succeeded"


def failures_were_handled_once(evidence):
    handlers = Counter(str(_typed(row.args)[0]) for row in evidence.rows if row.name == "storm.mourn")
    for row in evidence.rows:
        if row.on_failure and handlers[row.id] != (row.status == "failed"):
            yield row.id, f"is {row.status}, and has {handlers[row.id]} on_failure jobs"


def each_instant_fired_or_is_on_record(evidence):
    """The schedules fire every second."""
    accounts = defaultdict(Counter)
    for row in evidence.rows:
        if row.name == "storm.tick" and row.missed:
            missed = _typed(row.missed)
            seconds = range(int(missed["first"].timestamp()), int(missed["last"].timestamp()) + 1)
            accounts[row.args[0]].update(seconds)
            if missed["count"] != len(seconds):
                yield row.id, f"counts {missed['count']} of {len(seconds)} missed instants"
        elif row.name == "storm.tick":
            accounts[row.args[0]][int(row.scheduled_for.timestamp())] += 1
    if sorted(accounts) != sorted(name for name, _ in evidence.schedules):
        yield None, f"the schedules are {evidence.schedules}, and those that fired {sorted(accounts)}"
    calm = int(evidence.storm.calm_since.timestamp())
    for name, created_at in evidence.schedules:
        for second in sorted({*range(int(created_at.timestamp()) + 1, calm + 1), *accounts[name]}):
            if accounts[name][second] != 1:
                yield None, f"the instant {second} of {name} is accounted for {accounts[name][second]} times"
            elif second > evidence.ended_at.timestamp():
                yield None, f"the instant {second} of {name} fired early"


def processes_ended_properly(evidence):
    for member in evidence.storm.members:
        yield from ((None, surprise) for surprise in member.surprises)
        yield from ((None, f"{member.name} left {process} behind") for process in member.left_behind())
    for pid in evidence.children:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if psutil.Process(pid).cmdline() == CHILD_COMMAND:
                yield None, f"a job's child, {pid}, is left behind"


def _typed(stored):
    return payload.loads(json.dumps(stored))


CHECKS = (
    committed_jobs_exist_once,
    nothing_uncommitted_exists_or_ran,
    everything_finished,
    outcomes_are_true,
    each_attempt_has_one_outcome,
    starts_are_counted,
    repeats_have_a_cause,
    timeouts_held,
    stopped_statements_ended,
    refusals_hit_only_their_cause,
    hot_keys_kept_running,
    every_change_was_seen,
    limits_held,
    dependants_waited,
    failures_were_handled_once,
    each_instant_fired_or_is_on_record,
    processes_ended_properly,
)


def audit(evidence):
    return [
        Finding(check.__name__, pk, cause)
        for check in (*CHECKS, *sharing.CHECKS, *exactly_once.CHECKS, *terms.CHECKS, *celery_tasks.CHECKS)
        for pk, cause in check(evidence)
    ]
