"""The drain of jobs under one concurrency limit of 1, and how often the worker asks the database for each."""

from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.measures.many_keys import fill
from tests.benchmarks.targets import Target

UNIT = "(jobs/s, or as named)"
TARGETS = [Target("limit of one", "at least", 0.015, times="plain"), Target("round trips a job", "at most", 4)]
OPTIONS = {"concurrency_limit": 1}


def run(bench):
    figures, count = {"plain": bench.drain(JOBMASTER, 100_000)}, bench.scaled(5000)
    with bench.site() as site:
        fill(site, count, 1, OPTIONS)
        figures["limit of one"] = site.run_backlog()
    with bench.site() as site:
        fill(site, count, 1, OPTIONS)
        with site.proxied() as proxy:
            site.run_backlog()
        figures["round trips a job"] = proxy.round_trips / count
    return figures
