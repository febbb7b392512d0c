"""How long short jobs wait when mixed with jobs of 10 s. Three long ones leave one of the four slots free.

All have the same name, and follow a backlog of short ones, so the worker has every reason to buffer too many.
"""

import time

from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [
    Target("longest wait, enqueued together", "at most", 100),
    Target("longest wait, enqueued later", "at most", 100),
]
LONG_SECONDS = 10
LATER_JOBS = 20


def run(bench):
    short = [0] * 50
    lengths = [*short, LONG_SECONDS * bench.scale] * 3 + short
    with bench.site() as site, site.workers():
        site.warm_up()
        backlog = site.take_numbers(bench.scaled(10_000))
        site.call(enqueue_short, first=backlog.start, count=len(backlog))
        site.wait_until_stored()
        numbers = site.take_numbers(len(lengths) + LATER_JOBS)
        enqueued_at = site.call(enqueue_mixture, first=numbers.start, lengths=lengths)
    waits = [1000 * (site.ledger.started_at[n] - at) for n, at in zip(numbers, enqueued_at, strict=True)]
    return {
        "longest wait, enqueued together": max(waits[: len(lengths)]),
        "longest wait, enqueued later": max(waits[len(lengths) :]),
    }


def enqueue_short(first, count):
    from tests.benchmarks.project.jobs import sleep

    sleep.enqueue_many((number, 0) for number in range(first, first + count))


def enqueue_mixture(first, lengths):
    """Returns when each job was committed: the mixture at once, then short ones while the long ones run."""
    from tests.benchmarks.project.jobs import sleep

    sleep.enqueue_many(enumerate(lengths, first))
    enqueued_at = [time.time()] * len(lengths)
    for _ in range(LATER_JOBS):
        time.sleep(max(lengths) / (LATER_JOBS + 2))
        sleep.enqueue(first + len(enqueued_at), 0)
        enqueued_at.append(time.time())
    return enqueued_at
