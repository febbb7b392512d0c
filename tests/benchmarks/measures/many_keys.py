"""The drain of jobs that are spread over 1,000 keys, beside that of plain jobs."""

from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
KINDS = {
    "concurrency keys": {"concurrency_limit": 2, "concurrency_key": "{key}"},
    "rate keys": {"rate_limit": "100/s", "rate_key": "{key}"},
    "fair keys": {"fair_key": "{key}"},
}
TARGETS = [Target(label, "at least", 0.2, times="plain") for label in KINDS]


def run(bench):
    rates = {"plain": bench.drain(JOBMASTER, 100_000)}
    for label, options in KINDS.items():
        with bench.site() as site:
            fill(site, bench.scaled(50_000), 1000, options)
            rates[label] = site.run_backlog()
    return rates


def fill(site, count, keys, options):
    numbers = site.take_numbers(count)
    site.call(enqueue, first=numbers.start, count=count, keys=keys, options=options)
    return numbers


def enqueue(first, count, keys, options):
    from tests.benchmarks.project.jobs import keyed

    keyed.using(**options).enqueue_many((number, number % keys) for number in range(first, first + count))
