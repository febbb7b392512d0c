"""50,000 async jobs that each sleep 300 ms, with both queues at their best settings."""

from tests.benchmarks.contenders import PEER_WORKERS, PGQUEUER, sharing
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("jobmaster", "at least", 1.0, times="pgqueuer")]
BEST = sharing(PROCESSES=PEER_WORKERS, COROUTINES=5000)


def run(bench):
    return {
        "jobmaster": bench.drain(BEST, 50_000, "nap"),
        "pgqueuer": bench.drain(PGQUEUER, 50_000, "nap"),
        "jobmaster at its defaults": bench.drain(sharing(), 50_000, "nap"),
    }
