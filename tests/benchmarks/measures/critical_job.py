"""How long a critical job waits behind 100,000 low ones. They are no-ops, so a slot is always about to be free."""

import statistics
import time

from tests.benchmarks.ledger import current_ledger
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import PATIENCE_SECONDS

UNIT = "ms"
TARGETS = [Target("longest wait", "at most", 100)]
CRITICAL_JOBS = 20


def run(bench):
    with bench.site() as site, site.workers():
        site.warm_up()
        low, critical = site.take_numbers(bench.scaled(100_000)), site.take_numbers(CRITICAL_JOBS)
        called_at = site.call(interrupt_backlog, first_low=low.start, first_critical=critical.start)
    waits = [1000 * (site.ledger.started_at[n] - at) for n, at in zip(critical, called_at, strict=True)]
    return {"median wait": statistics.median(waits), "longest wait": max(waits)}


def interrupt_backlog(first_low, first_critical):
    """The critical jobs are spread over the first half of the drain, however fast that goes."""
    from tests.benchmarks.project.jobs import noop

    low = range(first_low, first_critical)
    noop.using(priority="low").enqueue_many((number,) for number in low)
    called_at = []
    for index in range(CRITICAL_JOBS):
        wait_for_start(low[len(low) * index // (2 * CRITICAL_JOBS)])
        called_at.append(time.time())
        noop.using(priority="critical").enqueue(first_critical + index)
    return called_at


def wait_for_start(number):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not current_ledger().runs[number]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"Job {number} has not started.")
        time.sleep(0.005)
