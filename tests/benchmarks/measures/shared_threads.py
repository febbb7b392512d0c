"""2,000 plain functions, each an ORM read, a 300 ms HTTP call and an ORM write, on 32 threads and in 32 processes."""

import math

from tests.benchmarks.contenders import sharing
from tests.benchmarks.measures.drain_orm import check_entries
from tests.benchmarks.mock_server import DELAY, mock_server
from tests.benchmarks.targets import Target

UNIT = ""
TARGETS = [
    Target("32 threads, seconds", "at most", 1.15, times="ideal, seconds"),
    Target("32 threads, MB", "at most", 1 / 3, times="32 processes, MB"),
]
ROUNDS = 1  # it mostly waits
JOBS, AT_ONCE = 2000, 32


def run(bench):
    count = bench.scaled(JOBS)
    figures = {"ideal, seconds": math.ceil(count / AT_ONCE) * DELAY}
    with mock_server() as url:
        # By default a worker has four processes of eight threads.
        for label, kind, worker in [
            ("32 threads", "call_on_a_thread", {}),
            ("32 processes", "call_alone", {"PROCESSES": AT_ONCE}),
        ]:
            with bench.site(sharing(**worker).with_settings(MOCK_URL=url)) as site:
                figures[f"{label}, seconds"], figures[f"{label}, MB"] = time_and_memory(site, count, kind)
    return figures


def time_and_memory(site, count, kind):
    numbers = site.fill(count, kind)
    with site.workers() as workers:
        # Measuring memory is costly, so it is done once, as the last job starts.
        site.wait_until_started()
        memory = workers.memory_mb()
        seconds = count / site.rate(numbers)
    check_entries(site)
    return seconds, memory
