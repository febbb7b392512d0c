"""100,000 jobs enqueued in bulk, by one process with no worker running."""

import time

from tests.benchmarks.contenders import JOBMASTER, PGQUEUER, RAW_SQL
from tests.benchmarks.remote import current_driver
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("jobmaster", "at least", 1.0, times="pgqueuer")]
WARM_UP = 50


def run(bench):
    figures = {}
    for contender in (JOBMASTER, PGQUEUER, RAW_SQL):
        with bench.site(contender) as site:
            count = len(site.take_numbers(WARM_UP + bench.scaled(100_000)))
            figures[contender.name] = site.call(enqueue_in_bulk, count=count)
            site.run_backlog()
    return figures


def enqueue_in_bulk(count):
    enqueue_many = current_driver().enqueue_many
    enqueue_many("noop", range(WARM_UP))
    start = time.perf_counter()
    enqueue_many("noop", range(WARM_UP, count))
    return (count - WARM_UP) / (time.perf_counter() - start)
