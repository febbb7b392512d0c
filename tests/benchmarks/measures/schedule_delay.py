"""From a schedule's instant to the start of its job, on an idle worker, over 30 runs of a per-second schedule."""

import time

from tests.benchmarks.measures.idle_schedules import add_schedules
from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target("median", "at most", 50)]
ROUNDS = 1
DELAY = "extract(epoch FROM started_at - scheduled_for)::float * 1000"


def run(bench):
    with bench.site() as site:
        with site.workers():
            site.warm_up()
            site.call(add_schedules, count=1, cron="* * * * * *")
            time.sleep(bench.scaled(30) + 1)
        runs = "FROM jobmaster_job WHERE schedule_id IS NOT NULL AND status = 'succeeded'"
        return {
            "median": site.sql(f"SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY {DELAY}) {runs}"),
            "longest": site.sql(f"SELECT max({DELAY}) {runs}"),
        }
