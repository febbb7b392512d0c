"""The drain of 100,000 with 5 million finished and 1 million future jobs stored."""

from datetime import timedelta

from tests.benchmarks.cloning import clone_job
from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "jobs/s"
TARGETS = [Target("big table", "at least", 0.8, times="empty table")]
MONTH = timedelta(days=30)


def run(bench):
    with bench.site(seed=store_millions) as site:
        big = site.drain(bench.scaled(100_000))
    return {"big table": big, "empty table": bench.drain(JOBMASTER, 100_000)}


def store_millions(bench, site):
    finished, future = site.call(enqueue_originals)
    site.manage("jobmaster_worker", "--burst")
    if (status := site.sql("SELECT status FROM jobmaster_job WHERE id = %s", [finished])) != "succeeded":
        raise BenchmarkError(f"The job to be copied as history is {status}.")
    clone_job(site, finished, bench.scaled(5_000_000), over=MONTH)
    clone_job(site, future, bench.scaled(1_000_000), over=MONTH)
    site.sql("VACUUM ANALYZE")  # as autovacuum would have, over that month


def enqueue_originals():
    from tests.benchmarks.project.jobs import filler

    return str(filler.enqueue().id), str(filler.using(run_after=2 * MONTH).enqueue().id)
