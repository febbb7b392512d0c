"""What the jobs do, the same under every queue."""

from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.models import Entry

STEPS = 10


def do_nothing():
    pass


def write_entry(number):
    record_start(number)
    Entry.objects.create(number=number)
