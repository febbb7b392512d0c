"""A backlog of jobs that each do one ORM write."""

import multiprocessing
import time

from tests.benchmarks.contenders import DJANGO_TASKS_DB, JOBMASTER, PROCRASTINATE, RAW_SQL
from tests.benchmarks.targets import Either, Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "jobs/s"
TARGETS = [
    Either(
        [Target("jobmaster", "at least", 5, times=peer) for peer in ("procrastinate", "django-tasks-db")],
        [Target("jobmaster", "at least", 0.8, times="no queue")],
    )
]
JOBS = 20_000
PROCESSES = 4  # as many as a jobmaster worker has


def run(bench):
    figures = {}
    for contender, count in [(JOBMASTER, JOBS), (PROCRASTINATE, 3000), (DJANGO_TASKS_DB, 3000)]:
        with bench.site(contender) as site:
            figures[contender.name] = site.drain(bench.scaled(count), "write")
            check_entries(site)
    with bench.site(RAW_SQL) as site:
        numbers = site.take_numbers(bench.scaled(JOBS))
        finished_at = site.call(write_with_no_queue, count=len(numbers))
        figures["no queue"] = len(numbers) / (finished_at - site.ledger.first_start(numbers))
        check_entries(site)
    return figures


def check_entries(site):
    site.check_ran_once()
    if (written := site.sql("SELECT count(*) FROM project_entry")) != len(site.numbered):
        raise BenchmarkError(f"{site.contender.name}: {len(site.numbered)} jobs wrote {written} rows.")


def write_with_no_queue(count):
    from tests.benchmarks.project.work import write_entry

    with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
        pool.map(write_entry, range(count), chunksize=100)
        return time.time()
