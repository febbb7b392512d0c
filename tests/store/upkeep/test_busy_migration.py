"""The audit is the ledger, a file that the jobs write."""

import math
import threading
from collections import Counter
from datetime import datetime

import pytest
from django.db import connections

from jobmaster.models import Cluster, Job, Move, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.upkeep import forwarding
from tests.lab.jobs import mark
from tests.store.rows import both_databases
from tests.support.waiting import wait_for

pytestmark = both_databases


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["job", "schedule"])
def test_a_busy_cluster_migrates_though_coordinators_die_after_every_step(
    migrate, configure, settings, processes, ledger, kind
):
    configure(IMPORTS=["tests.lab.moved_schedule"], WORKER={"PROCESSES": 2}, CRON={"PROCESSES": 1})
    produced, done = [], threading.Event()

    def produce():
        while not done.wait(0.05):
            label = len(produced)
            limited = label % 3 == 0
            (mark.using(concurrency_limit=1) if limited else mark).enqueue(label, seconds=0.02 * limited)
            produced.append(label)
        connections.close_all()

    def ticks(name):
        return [entry for entry in ledger.entries("start") if entry["label"] == name]

    def add_schedule(name):
        Schedule.objects.create(name=name, job_name=mark.name, args=[name], every="1s", misfire="catch_up")

    processes.worker("--no-coordinator")
    first = processes.coordinator()
    producer = threading.Thread(target=produce)
    producer.start()
    steps = ["freeze", "copy", "depart", "activate"]
    try:
        wait_for(lambda: ledger.entries("tick"))
        first.stop()
        # Through its row, so that the worker, which is not restarted, hears of it too.
        clusters.create_declared(using="default")
        row = Cluster.objects.get(name="default")
        row.migrate_to = "new"
        row.save()
        for step in steps:
            add_schedule(step)
            dying = processes.start(
                "jobmaster_coordinator",
                env={"LAB_DIES_AFTER": f"{kind} {step}"},
                JOBMASTER=settings.JOBMASTER | {"IMPORTS": ["tests.lab.moved_schedule", "tests.lab.dies_while_moving"]},
            )
            assert dying.finish() == -9
            assert Move.objects.filter(model_name=kind).exists()
        processes.coordinator()
        processes.coordinator()
        wait_for(lambda: not Schedule.objects.exists())
        seen = {name: len(ticks(name)) for name in steps}
        wait_for(lambda: all(len(ticks(name)) > seen[name] for name in steps))
    finally:
        done.set()
        producer.join()
    wait_for(lambda: forwarding.remaining(clusters.get()).is_done)
    schedules = list(Schedule.objects.in_cluster("new"))
    for schedule in schedules:
        schedule.pause()
    wait_for(lambda: not Job.objects.in_cluster("new").filter(finished_at=None).exists())

    assert Counter(label for label in ledger.labels() if label not in steps) == Counter(produced)
    assert sorted(schedule.name for schedule in schedules) == sorted([*steps, "in-code"])
    for schedule in schedules:
        fired = ledger.labels("tick") if schedule.from_code else map(instant_of, ticks(schedule.name))
        start, last = schedule.created_at.timestamp(), schedule.last_run_at.timestamp()
        assert sorted(round(at - last) for at in fired) == list(range(1 - math.ceil(last - start - 0.001), 1))
    limited = [e["event"] for e in ledger.entries() if isinstance(e["label"], int) and e["label"] % 3 == 0]
    assert limited == ["start", "end"] * (len(limited) // 2)
    assert Job.objects.in_cluster("default").exists()


def instant_of(entry):
    return datetime.fromisoformat(entry["scheduled_for"]).timestamp()
