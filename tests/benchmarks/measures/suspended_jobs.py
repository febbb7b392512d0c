"""A drain, and an idle worker, beside a million jobs that sleep or wait for a signal, and beside none."""

import time
from datetime import timedelta
from itertools import cycle

from tests.benchmarks.cloning import clone_job
from tests.benchmarks.contenders import EXACTLY_ONCE
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "(as named)"
# The allowances are for the noise of a drain, and for the duties that come round less often than the measure lasts.
TARGETS = [
    Target("jobs/s, waiting", "at least", 0.95, times="jobs/s, none"),
    Target("idle round trips/s, waiting", "at most", 1.05, times="idle round trips/s, none"),
]
WAITING, JOBS, SECONDS = 1_000_000, 100_000, 30
WAYS = ("sleep", "signal", "timeout")
_COPY_STEPS = """
    INSERT INTO jobmaster_step (job_id, name, kind, value, started_at, due_at, timed_out)
    SELECT copy.id, step.name, step.kind, step.value, step.started_at, step.due_at, step.timed_out
    FROM jobmaster_step AS step JOIN jobmaster_job AS original ON original.id = step.job_id
        JOIN jobmaster_job AS copy ON copy.args = original.args AND copy.id <> original.id
"""


def suspend_one_of_each():
    from jobmaster.testing import drain
    from tests.benchmarks.project.exactly_once import waits

    ids = waits.enqueue_many((way,) for way in WAYS)
    drain()
    return list(map(str, ids))


def add_waiting(bench, site):
    for pk in site.call(suspend_one_of_each):
        clone_job(site, pk, bench.scaled(WAITING) // len(WAYS), over=timedelta(days=1))
    site.sql(_COPY_STEPS)
    site.sql("VACUUM ANALYZE")
    if site.sql("SELECT count(*) FROM jobmaster_job WHERE suspended_for IS NOT NULL") < bench.scaled(WAITING):
        raise BenchmarkError("The jobs are not suspended.")


_SIDES = [("waiting", add_waiting), ("none", None)]
_ORDERS = cycle([_SIDES, _SIDES[::-1]])


def run(bench):
    figures = {}
    for label, seed in next(_ORDERS):
        with bench.site(EXACTLY_ONCE, seed) as site:
            with site.proxied() as proxy, site.workers() as workers:
                site.warm_up()
                before, seconds = proxy.round_trips, bench.scaled(SECONDS)
                time.sleep(seconds)
                figures[f"idle round trips/s, {label}"] = (proxy.round_trips - before) / seconds
                workers.check_alive()
            numbers = site.fill(bench.scaled(JOBS))
            site.sql("ANALYZE")
            site.sql("CHECKPOINT")
            with site.workers():
                figures[f"jobs/s, {label}"] = site.rate(numbers)
    return figures
