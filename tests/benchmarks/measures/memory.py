"""Peak memory (PSS) of a whole worker tree that runs ORM jobs, against two procrastinate processes.

The benchmark's own process maps the same psycopg libraries as jobmaster's tree, and so bears a small share of them.
"""

import psutil

from tests.benchmarks.contenders import JOBMASTER, PROCRASTINATE
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "MB"
TARGETS = [Target("jobmaster", "at most", 1.25, times="procrastinate")]


def run(bench):
    if not psutil.LINUX:
        raise BenchmarkError("Only Linux reports PSS.")
    return {"jobmaster": peak(bench, JOBMASTER, count=1), "procrastinate": peak(bench, PROCRASTINATE, count=2)}


def peak(bench, contender, count):
    samples = []
    with bench.site(contender) as site:
        site.fill(bench.scaled(3000), "write")
        with site.workers(count=count) as workers:
            site.wait_until_started(each_poll=lambda: samples.append(workers.memory_mb()))
            site.wait_until_stored()
            return max(workers.memory_mb(), *samples)
