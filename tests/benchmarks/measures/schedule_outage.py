"""Dealing with a per-second schedule that catches up, after a day down and after a year."""

import statistics
import time
from datetime import timedelta

from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target("a year", "at most", 1.5, times="a day")]


def run(bench):
    with bench.site() as site:
        return site.call(time_outages)


def time_outages():
    times = {"a year": [], "a day": []}
    for _ in range(11):
        times["a year"].append(time_outage(timedelta(days=365)))
        times["a day"].append(time_outage(timedelta(days=1)))
    return {label: statistics.median(seconds) * 1000 for label, seconds in times.items()}


def time_outage(length):
    from jobmaster.models import Schedule
    from jobmaster.store.cluster import clusters
    from jobmaster.store.schedules import firing

    schedule = Schedule.objects.create(name="tick", job_name="filler", cron="* * * * * *", misfire="catch_up")
    Schedule.objects.update(next_run_at=schedule.next_run_at - length)
    began = time.perf_counter()
    firing.fire_due(clusters.get())
    took = time.perf_counter() - began
    assert schedule.jobs.filter(status="skipped").count() == 1
    assert schedule.jobs.count() > 100
    schedule.jobs.all().delete()
    schedule.delete()
    return took
