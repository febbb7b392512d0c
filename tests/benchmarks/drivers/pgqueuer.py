"""pgqueuer at its fastest: asyncpg, uvloop, an async handler and large batches."""

import asyncio
import functools
import os

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from tests.benchmarks.ledger import record_start

CLAIM_BATCH = 1000
INSERT_BATCH = 5000

run = uvloop.new_event_loop().run_until_complete


@functools.cache
def queries():
    return Queries(AsyncpgDriver(run(asyncpg.connect(os.environ["BENCH_DATABASE_URL"]))))


def install():
    run(queries().install())


def enqueue(kind, number):
    run(queries().enqueue(kind, b"%d" % number))


def enqueue_many(kind, numbers):
    for start in range(0, len(numbers), INSERT_BATCH):
        payloads = [b"%d" % number for number in numbers[start : start + INSERT_BATCH]]
        run(queries().enqueue([kind] * len(payloads), payloads, [0] * len(payloads)))


def work():
    manager = QueueManager(queries())

    @manager.entrypoint("noop")
    async def noop(job):
        record_start(int(job.payload))

    @manager.entrypoint("nap")
    async def nap(job):
        record_start(int(job.payload))
        await asyncio.sleep(0.3)

    run(manager.run(batch_size=CLAIM_BATCH))


if __name__ == "__main__":
    work()
