"""The jobs of a storm. Each run writes its start and its end to the ledger, which is all that the audit trusts."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress

import jobmaster
from jobmaster import job
from tests.lab.ledger import Ledger

CHILD_COMMAND = ["sleep", "601"]
# Modules are imported by the supervisor, before it forks.
_WORKER = os.getpid()


@contextmanager
def _on_record():
    ledger, run, how = Ledger(), f"{os.getpid()}-{time.monotonic_ns()}", "stopped"
    ledger.write("start", run=run, worker=_WORKER)
    try:
        yield run
        how = "returned"
    except (ValueError, jobmaster.Snooze):
        how = "raised"
        raise
    finally:
        ledger.write("end", run=run, how=how)


@job(name="storm.work", takes_context=True, retry_delay="50ms", timeout="10s")
def work(context, seconds=0, failures=0, snoozes=0):
    with _on_record() as run:
        time.sleep(seconds)
        if context.attempt <= snoozes:
            raise jobmaster.Snooze("100ms")
        if context.attempt <= failures:
            raise ValueError("as planned")
    return {"run": run, "attempt": context.attempt}


@job(name="storm.tick", takes_context=True, retry_delay="50ms", timeout="2s")
def tick(context, schedule):
    return work(context, seconds=0.05)


@job(name="storm.mourn", takes_context=True, retry_delay="50ms", timeout="10s")
def mourn(context, failed_job):
    return work(context)


@job(name="storm.hang", timeout="300ms", max_retries=0)
def hang():
    with _on_record() as run:
        child = subprocess.Popen(CHILD_COMMAND)
        while True:
            with suppress(BaseException):
                Ledger().write("alive", run=run, child=child.pid)
                time.sleep(0.1)
