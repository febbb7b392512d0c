"""2,000 async jobs, each an ORM read, a 300 ms HTTP call through one client, and an ORM write.

With no queue, the same coroutines are gathered in as many processes as a worker has.
"""

import asyncio
import multiprocessing
import threading
import time

from tests.benchmarks.contenders import sharing
from tests.benchmarks.measures.drain_orm import PROCESSES, check_entries
from tests.benchmarks.mock_server import mock_server
from tests.benchmarks.targets import Target

UNIT = ""
TARGETS = [
    Target("jobmaster, seconds", "at most", 1.5, times="no queue, seconds"),
    Target("jobmaster, most connections", "at most", 25),
]
JOBS = 2000
_CONNECTIONS = (
    "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
)


def run(bench):
    count, connections, is_over = bench.scaled(JOBS), [], threading.Event()

    def watch(site):
        with site.connect() as connection:
            while not is_over.wait(0.05):
                connections.append(connection.execute(_CONNECTIONS).fetchone()[0])

    with mock_server() as url:
        contender = sharing().with_settings(MOCK_URL=url)
        with bench.site(contender) as site:
            site.fill(count, "call_async")
            (watcher := threading.Thread(target=watch, args=[site])).start()
            try:
                queued = count / site.run_backlog()
            finally:
                is_over.set()
                watcher.join()
            check_entries(site)
        with bench.site(contender) as site:
            numbers = site.take_numbers(count)
            unqueued = site.call(call_with_no_queue, count=count) - site.ledger.first_start(numbers)
            check_entries(site)
    return {
        "jobmaster, seconds": queued,
        "no queue, seconds": unqueued,
        "jobmaster, most connections": max(connections),
    }


def call_with_no_queue(count):
    from tests.benchmarks.project import waiting  # noqa: F401

    with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
        return max(pool.map(gather, [range(first, count, PROCESSES) for first in range(PROCESSES)], chunksize=1))


def gather(numbers):
    from tests.benchmarks.project.waiting import call_async

    async def main():
        await asyncio.gather(*map(call_async, numbers))
        return time.time()

    return asyncio.run(main())
