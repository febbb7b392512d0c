"""Two purgers remove a million expired jobs under a global post_delete receiver, beside a worker that drains 100,000.

Before them, one is killed on the way. The worker's rate is compared with its rate on the same table alone.
"""

import contextlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil

from tests.benchmarks.cloning import clone_job
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = ""
TARGETS = [Target("growth of a purger, MB", "at most", 10)]
ROUNDS = 1
EXPIRED = "SELECT count(*) FROM jobmaster_job WHERE name = 'filler'"


def run(bench):
    backlog = bench.scaled(100_000)
    with bench.site(seed=store_a_million) as site:
        alone = site.drain(backlog)
    with bench.site(seed=store_a_million) as site, site.workers(), ThreadPoolExecutor() as pool:
        site.warm_up()
        stored = site.sql(EXPIRED)
        with contextlib.suppress(BenchmarkError):
            site.call(purge, report=str(site.folder / "killed"), die_after=stored // 100)
        if not 0 < (expired := site.sql(EXPIRED)) < stored:
            raise BenchmarkError(f"A purger that was killed on the way left {expired} of {stored} jobs.")
        reports = [site.folder / f"purger-{number}" for number in range(2)]
        purgers = [pool.submit(site.call, purge, report=str(report)) for report in reports]
        beside = site.rate(site.fill(backlog))
        outlasted_worker = not all(purger.done() for purger in purgers)
        for purger in purgers:
            purger.result()
        results = [json.loads(report.read_text()) for report in reports]
        if (removed := sum(result["removed"] for result in results)) != expired or site.sql(EXPIRED):
            raise BenchmarkError(f"The purgers removed {removed} of {expired} jobs.")
    if not outlasted_worker:
        raise BenchmarkError("The purge ended before the worker did, so the worker did not run beside it throughout.")
    return {
        "purged by the two, jobs/s": expired / (max(r["ended"] for r in results) - min(r["began"] for r in results)),
        "worker beside them, jobs/s": beside,
        "worker alone, jobs/s": alone,
        "growth of a purger, MB": max(result["growth"] for result in results) / 2**20,
    }


def store_a_million(bench, site):
    original = site.call(enqueue_original)
    site.manage("jobmaster_worker", "--burst")
    site.sql("UPDATE jobmaster_job SET finished_at = finished_at - interval '2 days'")
    clone_job(site, original, bench.scaled(1_000_000) - 1, over=timedelta(days=30))
    site.sql("VACUUM ANALYZE")


def enqueue_original():
    from tests.benchmarks.project.jobs import filler

    return str(filler.enqueue().id)


def purge(report, die_after=None):
    """Memory is counted from the end of the first batch."""
    from django.db.models.signals import post_delete

    from jobmaster.store.cluster import clusters
    from jobmaster.store.upkeep import purge_jobs

    post_delete.connect(lambda **kwargs: None, weak=False)
    process, began, removed, first, peak = psutil.Process(), time.time(), 0, 0, 0
    for count in purge_jobs.purge(purge_jobs.older_than(clusters.get(), timedelta(days=1))):
        removed += count
        peak = max(peak, process.memory_info().rss)
        first = first or peak
        if die_after is not None and removed >= die_after:
            os.kill(os.getpid(), signal.SIGKILL)
    result = {"removed": removed, "growth": peak - first, "began": began, "ended": time.time()}
    Path(report).write_text(json.dumps(result))
