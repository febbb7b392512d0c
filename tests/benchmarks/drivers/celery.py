"""One Celery project, which runs on Celery's worker or on jobmaster's as its settings say."""

from celery import Celery
from django.db import transaction

from tests.benchmarks.ledger import record_start

app = Celery("benchmark")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task(name="task")
def noop(number):
    record_start(number)


@transaction.atomic
def enqueue_many(kind, numbers):
    for number in numbers:
        noop.delay(number)
