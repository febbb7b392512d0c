"""The drain of plain jobs, and of jobs over 500 concurrency keys, with 20 ms to the database and back."""

from tests.benchmarks.measures.many_keys import KINDS, fill
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("500 keys", "at least", 0.2, times="plain")]
BACKLOGS = {"plain": (30_000, {}), "500 keys": (15_000, KINDS["concurrency keys"])}


def run(bench):
    rates = {}
    for label, (count, options) in BACKLOGS.items():
        with bench.site() as site:
            fill(site, bench.scaled(count), 500, options)
            with site.proxied(delay=0.02):
                rates[label] = site.run_backlog()
    return rates
