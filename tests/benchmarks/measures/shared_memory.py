"""Memory (PSS) of a worker's tree with 5,000 sleeping async jobs running, against the same worker idle."""

import time

from tests.benchmarks.contenders import sharing
from tests.benchmarks.targets import Target

UNIT = "MB"
TARGETS = [Target("5,000 running", "at most", 2, times="idle")]
SECONDS = 8


def run(bench):
    # The default four processes, each with room for a quarter of the jobs.
    with bench.site(sharing(COROUTINES=1250)) as site, site.workers() as workers:
        workers.wait_until_idle()
        idle = workers.memory_mb()
        numbers = site.take_numbers(bench.scaled(5000))
        site.call(enqueue_long_naps, count=len(numbers))
        site.wait_until_started()
        samples = []
        while not samples or time.time() < site.ledger.first_start(numbers) + SECONDS - 1:
            samples.append(workers.memory_mb())
            time.sleep(0.2)
        return {"5,000 running": max(samples), "idle": idle}


def enqueue_long_naps(count):
    from tests.benchmarks.project.waiting import nap

    nap.enqueue_many((number, SECONDS) for number in range(count))
