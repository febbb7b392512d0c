"""Jobs with steps."""

import asyncio
import time

from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

resumes = job(takes_context=True, retry_delay=0)
shared = job(takes_context=True, retry_delay=0, shared=True)


@resumes
def waits(context, timeout=None, *, books=False):
    first = (context.atomic_step if books else context.step)("first", lambda: Note.objects.create(text="first").pk)
    return [first, context.receive("go", timeout)]


@resumes
def naps(context, *durations):
    for number, duration in enumerate(durations):
        context.sleep(f"nap {number}", duration)


@resumes
def joins(context, ids):
    return [one.result for one in context.join("all", ids)]


def _item(number, pause):
    Ledger().write("item", label=number)
    time.sleep(pause)


@resumes
def loops(context, count, pause):
    state = {"sum": 0}
    for number in context.iterate("numbers", range(count), state=state):
        state["sum"] += number
        _item(number, pause)
    return state["sum"]


@resumes
def stalls_once(context, count):
    for number in context.iterate("numbers", range(count)):
        _item(number, 600 if (number, context.attempt) == (2, 1) else 0)


@shared
def on_a_thread(context, label):
    context.step("first", lambda: Ledger().write("step", label=label))
    context.sleep("nap", 0.05)
    return [context.receive("go"), *context.iterate("letters", ["a"])]


@shared
async def on_the_loop(context, label):
    await context.astep("first", lambda: Ledger().write("step", label=label))
    await context.aatomic_step("book", lambda: Note.objects.create(text=label).pk)
    async for number in context.aiterate("numbers", range(3)):
        await context.asleep(f"nap {number}", 0.01)
        await asyncio.sleep(600 if (number, context.attempt) == (1, 1) and label == "stalls" else 0)
        Ledger().write("item", label=f"{label} {number}")
    return await context.areceive("go")
