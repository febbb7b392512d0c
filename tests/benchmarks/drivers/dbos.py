"""DBOS with a queue that each process polls every 50 ms, for up to 200 workflows at once."""

import os
import threading

import django
from dbos import DBOS, DBOSClient

from tests.benchmarks.ledger import record_start

URL = os.environ["BENCH_DATABASE_URL"]
QUEUE, VERSION = "default", "benchmark"


def _launch():
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": URL,
            "application_version": VERSION,
            "executor_id": str(os.getpid()),
            "log_level": "WARNING",
        }
    )
    DBOS.launch()


def install():
    _launch()
    DBOS.register_queue(QUEUE, worker_concurrency=200, polling_interval_sec=0.05)
    DBOS.destroy()


def enqueue_many(kind, numbers):
    client = DBOSClient(system_database_url=URL)
    for number in numbers:
        client.enqueue({"queue_name": QUEUE, "workflow_name": kind, "app_version": VERSION}, number)
    client.destroy()


def work():
    django.setup()
    from tests.benchmarks.project.work import STEPS, do_nothing

    step = DBOS.step()(do_nothing)

    @DBOS.workflow(name="ten_steps")
    def ten_steps(number):
        record_start(number)
        for _ in range(STEPS):
            step()

    _launch()
    threading.Event().wait()


if __name__ == "__main__":
    work()
