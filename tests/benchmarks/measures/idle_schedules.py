"""One turn of every duty of a coordinator that has nothing to do, with 100 schedules and with 100,000."""

import statistics
import time

from tests.benchmarks.targets import Target

UNIT = "ms"
TARGETS = [Target("100,000 schedules", "at most", 1.5, times="100 schedules")]


def run(bench):
    return {"100,000 schedules": idle(bench, bench.scaled(100_000)), "100 schedules": idle(bench, 100)}


def idle(bench, count):
    with bench.site() as site:
        site.call(add_schedules, count=count, cron="0 0 29 2 *")
        site.sql("VACUUM ANALYZE")
        return site.call(time_a_pass)


def add_schedules(count, **fields):
    """The first through the API, and the others as copies of its row."""
    from jobmaster.models import Schedule

    Schedule.objects.create(name="0", job_name="filler", **fields)
    original = Schedule.objects.values().get()
    del original["id"], original["name"]
    Schedule.objects.bulk_create((Schedule(name=str(n), **original) for n in range(1, count)), batch_size=2000)


def time_a_pass():
    from jobmaster.coordinator.duties import HOUSEKEEPING, TIMELY
    from jobmaster.coordinator.duty import Turn
    from jobmaster.store.cluster import clusters

    turns = {duty: Turn(clusters.get(), may_judge=True) for duty in (*TIMELY, *HOUSEKEEPING)}
    times = []
    for _ in range(50):
        began = time.perf_counter()
        for duty, turn in turns.items():
            duty.run(turn)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000
