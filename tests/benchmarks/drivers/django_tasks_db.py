import django
from django.db import transaction

from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.work import write_entry

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task
def noop(number):
    record_start(number)


@task
def write(number):
    write_entry(number)


def enqueue(kind, number):
    {"noop": noop, "write": write}[kind].enqueue(number)


@transaction.atomic
def enqueue_many(kind, numbers):
    """It has no bulk call."""
    for number in numbers:
        enqueue(kind, number)
