"""Atomic jobs and jobs with steps. Only a storm's processes import them, as they would forbid a test's migration.

An effect is a note "effect 0 JOB WHAT RUN", written in the job's or the step's transaction. A plain step and an item
of a loop write to the ledger, as a call to another system would.
"""

import time
from contextlib import contextmanager

from django.db import DatabaseError, InterfaceError, transaction

import jobmaster
from jobmaster import job
from jobmaster.exceptions import UnknownJob
from tests.faults.exactly_once import ITEMS, PAGES
from tests.faults.jobs import on_record, work
from tests.faults.site import IN_USE
from tests.lab.ledger import Ledger
from tests.lab.models import Note

_USUAL = {"takes_context": True, "retry_delay": "50ms", "timeout": "10s", "max_retries": 20, "lane": "once"}


@contextmanager
def _on_record():
    with on_record() as run:
        try:
            yield run
        except (DatabaseError, InterfaceError) as error:
            raise ValueError("the database is away") from error


def _take_effect(db, context, what, run):
    Note.objects.using(db).create(text=f"effect 0 {context.job_id} {what} {run}")
    transaction.on_commit(lambda: Ledger().write("called back", run=run, what=what), using=db)
    return run


@job(name="storm.page", **_USUAL)
def page(context):
    return work(context, seconds=0.02)


def _define(db):
    """Each database has definitions of its own, and each kind of runner an atomic job."""

    def credit(context, seconds=0, failures=0, gate=None):
        with _on_record() as run:
            _take_effect(db, context, "job", run)
            if gate:
                Ledger().wait_at(gate)
            time.sleep(seconds)
            if context.attempt <= failures:
                raise ValueError("as planned")
        return {"run": run, "attempt": context.attempt}

    def flow(context):
        def book(what):
            _take_effect(db, context, what, run)
            time.sleep(0.05)
            return run

        with _on_record() as run:
            context.step("first", _call_out, "first", run)
            context.atomic_step("book", book, "book")
            value = _wait_and_loop(context, run)
            context.atomic_step("settle", book, "settle")
        return {"run": run, "attempt": context.attempt, **value}

    def book(context, cluster):
        pages = page.using(cluster=cluster, metadata={"book": str(context.job_id)})
        with _on_record() as run:
            ids = context.atomic_step("fan out", pages.enqueue_many, [()] * PAGES)
            joined = [(str(one.pk), one.status) for one in context.join("pages", ids)]
        return {"run": run, "attempt": context.attempt, "joined": joined}

    return (
        job(name=f"storm.atomic.{db}", atomic=db, **_USUAL)(credit),
        job(name=f"storm.atomic.thread.{db}", atomic=db, shared=True, **_USUAL)(credit),
        job(name=f"storm.flow.{db}", step_database=db, **_USUAL)(flow),
        job(name=f"storm.book.{db}", step_database=db, **_USUAL)(book),
    )


DEFINITIONS = {db: _define(db) for db in IN_USE}


@job(name="storm.flow.roaming", **_USUAL)
def roaming(context, **pace):
    """With no atomic step, it is free to follow a migration while it sleeps."""
    with _on_record() as run:
        context.step("first", _call_out, "first", run)
        value = _wait_and_loop(context, run, **pace)
    return {"run": run, "attempt": context.attempt, **value}


def _call_out(what, run):
    Ledger().write("step", run=run, what=what)
    time.sleep(0.02)
    return run


def _wait_and_loop(context, run, nap=0.3, pause=0.005):
    context.sleep("nap", nap)
    approval, state = context.receive("approval"), {"sum": 0}
    for item in context.iterate("items", range(ITEMS), state=state):
        state["sum"] += item
        if (item, context.attempt) == (ITEMS - 2, 1):
            raise ValueError("as planned")
        Ledger().write("item", run=run, what=item)
        time.sleep(pause)
    return {"approval": approval, "sum": state["sum"]}


@job(name="storm.approve", **_USUAL)
def approve(context, pk):
    """Its signal comes before, during or after the other job's suspension."""
    with _on_record() as run:
        try:
            jobmaster.get_job(pk).signal("approval", pk)
        except UnknownJob as error:
            # The job is on its way to another database.
            raise jobmaster.Snooze("100ms") from error
    return {"run": run, "attempt": context.attempt}


def enqueue_a_few(using, rng):
    """With every transaction, so that each fault meets some."""
    alone, on_a_thread, flow, _ = DEFINITIONS[using.database]
    ids = [using(alone).enqueue(seconds=0.15).pk, *using(on_a_thread).enqueue_many([{}, {"seconds": 0.6}])]
    return ids + _approved(using, rng, [using(rng.choice([flow, roaming])).enqueue().pk])


def enqueue_awkward(using, rng):
    alone, _, _, book = DEFINITIONS[using.database]
    ids = using(alone).enqueue_many([{}] * 30 + [{"failures": 1}]) + using(book).enqueue_many([(using.cluster,)] * 2)
    ids += [using(alone, max_retries=1).enqueue(failures=100).pk, using(work, depends_on=ids[:2]).enqueue().pk]
    return ids + _approved(using, rng, using(roaming).enqueue_many([{"nap": rng.uniform(2, 8)}, {"pause": 0.15}]))


def _approved(using, rng, flows):
    return flows + [using(approve, run_after=rng.uniform(0, 1.2)).enqueue(str(pk)).pk for pk in flows]


def enqueue_gated(using, rng):
    alone, *_ = DEFINITIONS[using.database]
    return [using(alone, idempotency_key="the only one", timeout="2m").enqueue(gate="go").pk]
