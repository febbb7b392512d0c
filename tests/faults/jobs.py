"""The jobs of a storm. Each run writes its start and its end to the ledger, which is all that the audit trusts."""

import asyncio
import logging
import os
import subprocess
import time
from contextlib import contextmanager, suppress

from django.db import DatabaseError, InterfaceError, connection

import jobmaster
from jobmaster import job
from jobmaster.exceptions import JobSuspended
from tests.faults.site import IN_USE
from tests.lab.ledger import Ledger
from tests.lab.models import Note

CHILD_COMMAND = ["sleep", "601"]
STATEMENT_SECONDS = 5
# It writes nothing, and returns at once, if another with the same key is still at work.
LONG_STATEMENT = f"""
    INSERT INTO lab_note (text) SELECT 'late 0 ' || %s
    WHERE CASE WHEN pg_try_advisory_xact_lock(hashtext(%s)) THEN pg_sleep({STATEMENT_SECONDS}) IS NOT NULL END
"""
# Modules are imported by the supervisor, before it forks.
_WORKER = os.getpid()


@contextmanager
def on_record():
    ledger, run, how = Ledger(), f"{os.getpid()}-{time.monotonic_ns()}", "stopped"
    ledger.write("start", run=run, worker=_WORKER)
    try:
        yield run
        how = "returned"
    except (ValueError, jobmaster.Snooze):
        how = "raised"
        raise
    except JobSuspended:
        how = "suspended"
        raise
    finally:
        ledger.write("end", run=run, how=how)


@job(name="storm.work", takes_context=True, retry_delay="50ms", timeout="10s")
def work(context, seconds=0, failures=0, snoozes=0, gate=None, says=None):
    with on_record() as run:
        if gate:
            Ledger().wait_at(gate)
        if says:
            logging.getLogger(__name__).warning(says)
        # Even a sleep of no time gives up the core, and on a busy machine that takes milliseconds.
        if seconds:
            time.sleep(seconds)
        if context.attempt <= snoozes:
            raise jobmaster.Snooze("100ms")
        if context.attempt <= failures:
            raise ValueError("as planned")
    return {"run": run, "attempt": context.attempt}


@job(name="storm.brief", shared=True, lane="brief", takes_context=True, retry_delay="50ms", timeout="2s")
async def brief(context):
    with on_record() as run:
        await asyncio.sleep(0.005)
    return {"run": run, "attempt": context.attempt}


@job(name="storm.tick", takes_context=True, retry_delay="50ms", timeout="2s")
def tick(context, schedule):
    return work(context, seconds=0.05)


@job(name="storm.mourn", takes_context=True, retry_delay="50ms", timeout="10s")
def mourn(context, failed_job):
    return work(context)


@job(name="storm.hang", timeout="300ms", max_retries=0)
def hang():
    with on_record() as run:
        child = subprocess.Popen(CHILD_COMMAND)
        while True:
            with suppress(BaseException):
                Ledger().write("alive", run=run, child=child.pid)
                time.sleep(0.1)


@job(name="storm.stuck", takes_context=True, timeout="500ms", max_retries=0, concurrency_limit=1)
def stuck(context):
    with on_record() as run, connection.cursor() as cursor:
        key = jobmaster.get_job(context.job_id).concurrency_key
        if not cursor.execute(LONG_STATEMENT, [str(context.job_id), key]).rowcount:
            Ledger().write("overlap", run=run)


# In a lane of its own, because the time that it spent behind a backlog would look like starving.
@job(name="storm.reindex", takes_context=True, retry_delay="200ms", timeout="10s", lane="hot")
def reindex(context):
    """Counts the changes whose `enqueue` returned this job."""
    with on_record() as run:
        try:
            changes = sum(Note.objects.using(db).filter(text__endswith=context.job_id).count() for db in IN_USE)
        except (DatabaseError, InterfaceError) as error:
            raise ValueError("the database is away") from error
        Ledger().write("saw", run=run, changes=changes)
    return {"run": run, "attempt": context.attempt}
