"""Jobs enqueued one at a time, each in its own commit, by one process with no worker running."""

import time

from tests.benchmarks.contenders import DJANGO_TASKS_DB, JOBMASTER, PGQUEUER, PROCRASTINATE, RAW_SQL
from tests.benchmarks.remote import current_driver
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("jobmaster", "at least", 1.0, times="procrastinate")]
WARM_UP = 50


def run(bench):
    figures = {}
    for contender in (JOBMASTER, PROCRASTINATE, DJANGO_TASKS_DB, PGQUEUER, RAW_SQL):
        with bench.site(contender) as site:
            count = len(site.take_numbers(WARM_UP + bench.scaled(3000)))
            figures[contender.name] = site.call(enqueue_singly, count=count)
            site.run_backlog()
    return figures


def enqueue_singly(count):
    enqueue = current_driver().enqueue
    for number in range(WARM_UP):
        enqueue("noop", number)
    start = time.perf_counter()
    for number in range(WARM_UP, count):
        enqueue("noop", number)
    return (count - WARM_UP) / (time.perf_counter() - start)
