"""The drain of jobs that log a line and return a dict, and of jobs with no retries, in turn with that of no-op jobs."""

from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "jobs/s"
TARGETS = [
    Target("a line and a result", "at least", 0.35, times="no-op"),
    Target("max_retries=0", "at least", 0.12, times="no-op"),
]


def run(bench):
    return {
        "a line and a result": drain_with_lines(bench),
        "no-op": bench.drain(JOBMASTER, 100_000),
        "max_retries=0": bench.drain(JOBMASTER, 15_000, "once"),
    }


def drain_with_lines(bench):
    with bench.site() as site:
        rate = site.drain(count := bench.scaled(40_000), "talk")
        whole = site.sql("""
            SELECT count(*) FROM jobmaster_job JOIN jobmaster_log ON job_id = jobmaster_job.id
            WHERE message = 'Working on ' || (result ->> 'number') AND result -> 'number' = args -> 0
        """)
        if whole != count:
            raise BenchmarkError(f"{whole} lines and results were stored for {count} jobs.")
        return rate
