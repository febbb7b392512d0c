"""The drain of 100,000 after a minute of such backlogs, with and without a snapshot held open throughout.

The snapshot keeps PostgreSQL from removing any row version or index entry that the minute leaves dead.
"""

import time

from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("old snapshot", "at least", 0.5, times="no snapshot")]
ROUNDS = 1


def run(bench):
    return {
        "old snapshot": drain_after_load(bench, snapshot=True),
        "no snapshot": drain_after_load(bench, snapshot=False),
    }


def drain_after_load(bench, snapshot):
    backlog = bench.scaled(100_000)
    with bench.site() as site, site.connect() as reader, site.workers():
        if snapshot:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            reader.execute("SELECT count(*) FROM project_entry")
        end = time.monotonic() + 60 * bench.scale
        while time.monotonic() < end:
            site.fill(backlog)
            site.wait_until_started()
        return site.rate(site.fill(backlog))
