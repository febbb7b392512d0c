"""A backlog of jobs that each have ten empty steps."""

from tests.benchmarks.contenders import DBOS, EXACTLY_ONCE
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "steps/s"
TARGETS = [Target("jobmaster", "at least", 3, times="DBOS")]
STEPS = 10


def run(bench):
    figures = {}
    for contender, count, steps in [(EXACTLY_ONCE, 3000, "jobmaster_step"), (DBOS, 600, "dbos.operation_outputs")]:
        with bench.site(contender) as site:
            figures[contender.name] = STEPS * site.drain(bench.scaled(count), "ten_steps")
            if (stored := site.sql(f"SELECT count(*) FROM {steps}")) != STEPS * len(site.numbered):
                raise BenchmarkError(f"{contender.name}: {len(site.numbered)} jobs stored {stored} steps.")
    return figures
