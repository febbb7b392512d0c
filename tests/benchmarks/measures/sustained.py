"""Ten minutes at half the top rate: how long jobs wait in the first minute and in the last.

A wait counts from when the job was due to be enqueued, so a producer that falls behind cannot hide a slowdown.
"""

import statistics
import time

from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.remote import current_driver
from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target("last minute, mean", "at most", 1.5, times="first minute, mean")]
ROUNDS = 1
TICK_SECONDS = 0.05


def run(bench):
    batch = max(2, round(bench.drain(JOBMASTER, 100_000) / 2 * TICK_SECONDS))
    ticks_a_minute = bench.scaled(round(60 / TICK_SECONDS))
    print(f"  offering {batch / TICK_SECONDS:,.0f} jobs/s")
    with bench.site() as site, site.workers():
        site.warm_up()
        numbers = site.take_numbers(10 * ticks_a_minute * batch)
        start = site.call(produce, first=numbers.start, ticks=10 * ticks_a_minute, batch=batch)
    figures = {}
    a_minute = ticks_a_minute * batch
    for label, minute in [("first minute", numbers[:a_minute]), ("last minute", numbers[-a_minute:])]:
        waits = [
            1000 * (site.ledger.started_at[number] - start - (number - numbers.start) // batch * TICK_SECONDS)
            for number in minute
        ]
        figures[f"{label}, mean"] = statistics.fmean(waits)
        figures[f"{label}, p99"] = statistics.quantiles(waits, n=100, method="inclusive")[98]
    return figures


def produce(first, ticks, batch):
    enqueue_many = current_driver().enqueue_many
    start = time.time()
    for tick in range(ticks):
        time.sleep(max(0, start + tick * TICK_SECONDS - time.time()))
        enqueue_many("noop", range(first + tick * batch, first + (tick + 1) * batch))
    return start
