"""Crowds of shared jobs in a storm, each with one culprit, and the audit's checks on them."""

import asyncio
import ctypes
import logging
import resource
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count

from asgiref.sync import sync_to_async
from django.db import connection

from jobmaster import job
from jobmaster.worker.runner.protocol import TIMER_LAG
from tests.faults.jobs import LONG_STATEMENT, on_record
from tests.faults.site import ALIASES
from tests.lab.ledger import Ledger

logger = logging.getLogger(__name__)
_COROUTINES, _THREADS = 200, 6
# A neighbour's first attempt outlasts a culprit, and a culprit would outlast its own deadline many times over.
_WAIT, _STUCK = 2, 6
_COMMON = {"shared": True, "takes_context": True, "lane": "shared", "retry_delay": "50ms"}
_NEIGHBOUR = _COMMON | {"timeout": "20s"}
_CULPRIT = _COMMON | {"timeout": "400ms", "stop_grace": "500ms", "max_retries": 1}
# A culprit's timeout and grace, the lag of the kernel's timer, and a margin.
_DEAD_AFTER = 0.4 + 0.5 + TIMER_LAG + 0.25
# An outcome may wait this much longer for the statements of the dead process to end.
_OUTCOME_WAITS = 2


def _sign(context):
    logger.warning("%s", context.job_id)
    context.progress(1, message=str(context.job_id))
    return _WAIT if context.attempt == 1 else 0


@job(name="storm.shared.coroutine", **_NEIGHBOUR)
async def coroutine(context):
    with on_record() as run:
        await asyncio.sleep(_sign(context))
        _sign(context)
    return {"run": run, "attempt": context.attempt}


@job(name="storm.shared.thread", **_NEIGHBOUR)
def thread(context):
    with on_record() as run:
        time.sleep(_sign(context))
        _sign(context)
    return {"run": run, "attempt": context.attempt}


@contextmanager
def _stuck_on_record():
    """A run that is stuck cannot write to the ledger, so a thread says for it that it is still there."""
    is_over = threading.Event()

    def give_signs_of_life():
        while not is_over.wait(0.1):
            Ledger().write("alive", run=run)

    with on_record() as run:
        (witness := threading.Thread(target=give_signs_of_life, daemon=True)).start()
        try:
            yield run
        finally:
            is_over.set()
            witness.join()


@job(name="storm.shared.blocks", **_CULPRIT)
async def blocks(context):
    with _stuck_on_record():
        time.sleep(_STUCK)


@job(name="storm.shared.swallows", **_CULPRIT)
async def swallows(context):
    with on_record() as run:
        while True:
            with suppress(asyncio.CancelledError):
                Ledger().write("alive", run=run)
                await asyncio.sleep(0.1)


@job(name="storm.shared.stuck_in_c", **_CULPRIT)
def stuck_in_c(context):
    with _stuck_on_record():
        ctypes.CDLL(None).sleep(_STUCK)


def _query(job_id, run):
    with connection.cursor() as cursor:
        cursor.execute(LONG_STATEMENT, [str(job_id), run])


@job(name="storm.shared.queries", **_CULPRIT)
async def queries(context):
    with _stuck_on_record() as run:
        await sync_to_async(_query)(context.job_id, run)


@job(name="storm.shared.segfaults", **_CULPRIT)
async def segfaults(context):
    with on_record():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)


CULPRITS = (blocks, swallows, stuck_in_c, queries, segfaults)
_NEIGHBOURS = (coroutine.name, thread.name)
_turns = {}


def enqueue_crowd(using, rng, size):
    turn = next(_turns.setdefault(rng, count(rng.randrange(len(CULPRITS)))))
    ids = using(coroutine).enqueue_many([()] * _COROUTINES) + using(thread).enqueue_many([()] * _THREADS)
    # It comes once the others are running.
    return [*ids, using(CULPRITS[turn % len(CULPRITS)], run_after=0.2).enqueue().pk]


def _shared(evidence):
    return [row for row in evidence.rows if row.name.startswith("storm.shared.")]


def _failures(evidence):
    rows = evidence.storm.site.query("SELECT job_id::text, attempt, kind, error FROM jobmaster_failure", None, ALIASES)
    return {(pk, attempt): (kind, error) for pk, attempt, kind, error in rows}


def only_culprits_spend_retries(evidence):
    """A neighbour may lose its worker, or meet a fault while it runs alone, as any job may."""
    failures = _failures(evidence)
    is_calm = not evidence.storm.faults
    for row in _shared(evidence):
        kinds = [kind for _, kind in row.failures]
        if row.name not in _NEIGHBOURS:
            if row.status != "failed" or row.retries_used != row.max_retries:
                yield row.id, f"is a culprit, and is {row.status} after {kinds}"
            continue
        if row.retries_used > sum(kind != "interrupted" for kind in kinds):
            yield row.id, f"spent {row.retries_used} retries on {kinds}"
        for attempt, kind in ((int(attempt), kind) for attempt, kind in row.failures):
            was_alone = any("runs alone" in failures.get((row.id, one), ("", ""))[1] for one in range(attempt))
            runs = [run for run in evidence.runs_of(row.id) if run.attempt == attempt]
            met_a_fault = not is_calm and (not runs or any(map(evidence.met_a_fault, runs)))
            if kind != "interrupted" and not (met_a_fault and (kind == "lost" or was_alone)):
                yield row.id, f"is a neighbour, and was charged with a failure of the kind {kind}"


def culprits_stopped_in_time(evidence):
    query = """
        SELECT job_id::text, attempt, date_part('epoch', finished_at - started_at) FROM jobmaster_failure
        WHERE kind <> 'lost'
    """
    took = {(pk, attempt): seconds for pk, attempt, seconds in evidence.storm.site.query(query, None, ALIASES)}
    for row in _shared(evidence):
        for run in evidence.runs_of(row.id) if row.name not in _NEIGHBOURS else ():
            if (lived := run.last_seen - run.began) > _DEAD_AFTER:
                yield row.id, f"was still running after {lived:.1f} s"
            ended = took.get((row.id, run.attempt), 0)
            if ended > _DEAD_AFTER + _OUTCOME_WAITS and not evidence.met_a_fault(run):
                yield row.id, f"had no outcome until {ended:.1f} s"


def repeats_of_neighbours_are_explained(evidence):
    """By a fault, or by a row that names a culprit, or the signal with which one has died in the same process."""
    failures = _failures(evidence)
    culprits = [row for row in _shared(evidence) if row.name not in _NEIGHBOURS]
    segfaulted = {run.runner for row in culprits if row.name == segfaults.name for run in evidence.runs_of(row.id)}
    for row in _shared(evidence):
        for run in evidence.runs_of(row.id) if row.name in _NEIGHBOURS else ():
            if (row.result and row.result["run"] == run.name) or evidence.met_a_fault(run):
                continue
            kind, error = failures.get((row.id, run.attempt), ("", ""))
            is_named = any(one.id in error for one in culprits) or ("SIGSEGV" in error and run.runner in segfaulted)
            if kind != "interrupted" or not is_named:
                yield row.id, f"lost its run {run.name}, and its row says {error!r}"


def nothing_lands_on_another_job(evidence):
    """A result that is not its job's own is found by the check that outcomes are true."""
    site, lines = evidence.storm.site, defaultdict(list)
    for pk, message in site.query(
        f"SELECT job_id::text, message FROM jobmaster_log WHERE logger = '{__name__}'", None, ALIASES
    ):
        lines[pk].append(message)
    progress = dict(site.query("SELECT id::text, progress ->> 'message' FROM jobmaster_job", None, ALIASES))
    for row in evidence.rows:
        if {*lines[row.id], progress[row.id]} - {row.id, None} and (lines[row.id] or row.name in _NEIGHBOURS):
            yield row.id, "has another job's log line or progress"
        elif row.name in _NEIGHBOURS and row.status == "succeeded" and (len(lines[row.id]) < 2 or not progress[row.id]):
            yield row.id, "lacks its own log lines or progress"


CHECKS = (
    only_culprits_spend_retries,
    culprits_stopped_in_time,
    repeats_of_neighbours_are_explained,
    nothing_lands_on_another_job,
)
