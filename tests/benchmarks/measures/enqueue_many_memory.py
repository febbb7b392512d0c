"""What each further job of 1 KB adds to the peak memory of enqueue_many, between 20,000 jobs and 200,000.

The call returns every id, and a UUID in a list takes about 120 bytes. Memory is flat if nothing else is kept.
"""

import threading

import psutil

from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "bytes"
TARGETS = [Target("growth for each job", "at most", 200)]
ROUNDS = 1


def run(bench):
    few, many = bench.scaled(20_000), bench.scaled(200_000)
    with bench.site() as site:
        low, high = site.call(peak_memory, count=few), site.call(peak_memory, count=many)
        if (stored := site.sql("SELECT count(*) FROM jobmaster_job")) != few + many:
            raise BenchmarkError(f"{stored} of {few + many} jobs were stored.")
    return {"peak, fewer jobs": low, "peak, more jobs": high, "growth for each job": (high - low) / (many - few)}


def peak_memory(count):
    from tests.benchmarks.project.jobs import filler

    # Sampled, because the kernel's own high-water mark starts from the parent's.
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    filler.enqueue_many({"text": f"{number:01000}"} for number in range(count))
    done.set()
    return max(samples)
