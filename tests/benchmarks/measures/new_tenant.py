"""How long the first jobs of 20 tenants wait behind another tenant's 500,000."""

import statistics
import time

from tests.benchmarks.measures.critical_job import wait_for_start
from tests.benchmarks.measures.many_keys import KINDS, fill
from tests.benchmarks.targets import Target

UNIT = "ms"
ROUNDS = 1
TARGETS = [Target("longest wait", "at most", 200)]
TENANTS = 20


def run(bench):
    with bench.site() as site:
        backlog = fill(site, bench.scaled(500_000), 1, KINDS["fair keys"])
        firsts = site.take_numbers(TENANTS)
        site.sql("ANALYZE")
        with site.workers():
            called_at = site.call(arrive, behind=len(backlog))
    waits = [1000 * (site.ledger.started_at[n] - at) for n, at in zip(firsts, called_at, strict=True)]
    return {"median wait": statistics.median(waits), "longest wait": max(waits)}


def arrive(behind):
    """They are spread over the first tenth of the drain, however fast that goes."""
    from tests.benchmarks.project.jobs import keyed

    called_at = []
    for index in range(TENANTS):
        wait_for_start(behind * (index + 1) // (10 * TENANTS))
        called_at.append(time.time())
        keyed.using(fair_key="{key}").enqueue(behind + index, f"tenant {index}")
    return called_at
