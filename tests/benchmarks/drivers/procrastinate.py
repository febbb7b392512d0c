from procrastinate.contrib.django import app

from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.work import write_entry


# Async spares it the trip to a thread.
@app.task(name="noop")
async def noop(number):
    record_start(number)


@app.task(name="write")
def write(number):
    write_entry(number)


def enqueue(kind, number):
    app.tasks[kind].defer(number=number)


def enqueue_many(kind, numbers):
    for start in range(0, len(numbers), 1000):
        app.tasks[kind].batch_defer(*({"number": number} for number in numbers[start : start + 1000]))
