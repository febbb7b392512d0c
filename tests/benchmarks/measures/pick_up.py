"""From the call that enqueues a job to its first line, with idle workers."""

import random
import statistics
import time

from tests.benchmarks.contenders import JOBMASTER, PGQUEUER, PROCRASTINATE, RAW_SQL
from tests.benchmarks.remote import current_driver
from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target(f"jobmaster {rank}", "at most", 1.0, times=f"procrastinate {rank}") for rank in ("p50", "p99")]
WARM_UP = 10
# The two whose p99 are compared get enough jobs that it does not hang on two or three.
JOBS = [(JOBMASTER, 1000), (PROCRASTINATE, 1000), (PGQUEUER, 300), (RAW_SQL, 300)]


def run(bench):
    figures = {}
    for contender, count in JOBS:
        # One worker each: a second only wakes to race the first for the same job.
        with bench.site(contender) as site, site.workers(count=1):
            site.warm_up()
            numbers = site.take_numbers(WARM_UP + 1 + bench.scaled(count))
            called_at = site.call(trickle, first=numbers.start, count=len(numbers))
        waits = [1000 * (site.ledger.started_at[n] - at) for n, at in zip(numbers, called_at, strict=True)]
        percentiles = statistics.quantiles(waits[WARM_UP:], n=100, method="inclusive")
        figures |= {f"{contender.name} p50": percentiles[49], f"{contender.name} p99": percentiles[98]}
    return figures


def trickle(first, count):
    enqueue = current_driver().enqueue
    gaps = random.Random(0)  # uneven, so as not to fall into step with a worker's timer
    called_at = []
    for number in range(first, first + count):
        time.sleep(gaps.uniform(0.015, 0.045))
        called_at.append(time.time())
        enqueue("noop", number)
    return called_at
