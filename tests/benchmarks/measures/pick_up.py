"""From the call that enqueues a job to its first line, with idle workers."""

import random
import signal
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack

from tests.benchmarks.contenders import JOBMASTER, PGQUEUER, PROCRASTINATE, RAW_SQL
from tests.benchmarks.remote import current_driver
from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target(f"jobmaster {rank}", "at most", 1.0, times=f"procrastinate {rank}") for rank in ("p50", "p99")]
ROUNDS = 1  # of a thousand samples
WARM_UP = 10
# A tail follows the machine's moods, so the contenders take many short turns, each with the others frozen.
TURNS = 10
# The two whose p99 are compared get enough jobs that it does not hang on two or three.
JOBS_A_TURN = [(JOBMASTER, 100), (PROCRASTINATE, 100), (PGQUEUER, 30), (RAW_SQL, 30)]


def run(bench):
    waits, figures = defaultdict(list), {}
    with ExitStack() as stack:
        fields = []
        for contender, count in JOBS_A_TURN:
            site = stack.enter_context(bench.site(contender))
            # One worker each: a second only wakes to race the first for the same job.
            workers = stack.enter_context(site.workers(count=1))
            site.warm_up()
            workers.send(signal.SIGSTOP)
            stack.callback(workers.send, signal.SIGCONT)
            fields.append((site, workers, bench.scaled(count)))
        for turn in range(TURNS):
            for site, workers, count in fields:
                workers.send(signal.SIGCONT)
                waits[site.contender.name] += take_turn(site, turn, count)
                workers.send(signal.SIGSTOP)
    for name, values in waits.items():
        percentiles = statistics.quantiles(values, n=100, method="inclusive")
        figures |= {f"{name} p50": percentiles[49], f"{name} p99": percentiles[98]}
    return figures


def take_turn(site, turn, count):
    numbers = site.take_numbers(WARM_UP + count)
    called_at = site.call(trickle, first=numbers.start, count=len(numbers), seed=turn)
    site.wait_until_stored()
    return [1000 * (site.ledger.started_at[n] - at) for n, at in zip(numbers, called_at, strict=True)][WARM_UP:]


def trickle(first, count, seed):
    enqueue = current_driver().enqueue
    gaps = random.Random(seed)  # uneven, so as not to fall into step with a worker's timer
    called_at = []
    for number in range(first, first + count):
        time.sleep(gaps.uniform(0.015, 0.045))
        called_at.append(time.time())
        enqueue("noop", number)
    return called_at
