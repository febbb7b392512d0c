"""An idle worker with a per-second schedule, with 100,000 keys that wait behind full rates and with none."""

import time

from tests.benchmarks.measures.idle_schedules import add_schedules
from tests.benchmarks.measures.many_keys import fill
from tests.benchmarks.measures.schedule_delay import DELAY
from tests.benchmarks.targets import Target
from tests.support.waiting import wait_for

UNIT = "(as named)"
ROUNDS = 1
# The allowance is for the duties that come round less often than the measure lasts.
TARGETS = [
    Target("round trips a second, waiting", "at most", 1.05, times="round trips a second, none"),
    Target("schedule delay in ms, waiting", "at most", 50),
]
SECONDS = 30
HOURLY = {"rate_limit": "1/h", "rate_key": "{key}"}


def run(bench):
    figures = {}
    for label, keys in {"waiting": bench.scaled(100_000), "none": 0}.items():
        with bench.site() as site:
            if keys:
                fill_the_rates(site, keys)
            with site.proxied() as proxy, site.workers():
                site.warm_up()
                site.call(add_schedules, count=1, cron="* * * * * *")
                before, seconds = proxy.round_trips, bench.scaled(SECONDS)
                time.sleep(seconds)
                figures[f"round trips a second, {label}"] = (proxy.round_trips - before) / seconds
            median = f"percentile_cont(0.5) WITHIN GROUP (ORDER BY {DELAY})"
            figures[f"schedule delay in ms, {label}"] = site.sql(f"SELECT {median} FROM jobmaster_job")
    return figures


def fill_the_rates(site, keys):
    fill(site, keys, keys, HOURLY)
    with site.workers():
        site.wait_until_stored()
        site.call(enqueue_waiting, keys=keys)
        wait_for(lambda: time.sleep(1) or site.sql("SELECT count(*) FROM jobmaster_waitlist") == keys, patience=300)
    site.sql("VACUUM ANALYZE")


def enqueue_waiting(keys):
    from tests.benchmarks.project.jobs import filler

    filler.using(**HOURLY | {"rate_key": "{text}"}).enqueue_many((str(key),) for key in range(keys))
