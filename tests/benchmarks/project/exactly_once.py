"""Jobs that are atomic or have steps. The released code has neither, so only some measures import this."""

import time

import psutil

from jobmaster import job
from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.models import Entry
from tests.benchmarks.project.work import STEPS, do_nothing, write_entry


@job(atomic=True)
def write_atomically(number):
    write_entry(number)


@job(takes_context=True)
def ten_steps(context, number):
    record_start(number)
    for step in range(STEPS):
        context.step(str(step), do_nothing)


@job(name="filler.waits", takes_context=True)
def waits(context, how):
    if how == "sleep":
        context.sleep("nap", "7d")
    else:
        context.receive("approval", timeout="7d" if how == "timeout" else None)


@job(takes_context=True)
def iterate(context, number):
    record_start(number)
    return _measured(context.iterate("entries", Entry.objects.all()))


@job
def loop(number):
    record_start(number)
    return _measured(_in_batches(Entry.objects.order_by("pk")))


def _in_batches(rows):
    last = 0
    while batch := list(rows.filter(pk__gt=last)[:1000]):
        yield from batch
        last = batch[-1].pk


def _measured(entries):
    """The seconds that the loop took, the sum of its numbers, and its process's size at every 10,000th row."""
    process, began, total, sizes = psutil.Process(), time.perf_counter(), 0, []
    for entry in entries:
        total += entry.number
        if not entry.number % 10_000:
            sizes.append(process.memory_info().rss / 2**20)
    return {"seconds": time.perf_counter() - began, "total": total, "sizes": sizes}
