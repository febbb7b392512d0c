"""What the jobs do, the same under every queue."""

from tests.benchmarks.ledger import record_start
from tests.benchmarks.project.models import Entry


def write_entry(number):
    record_start(number)
    Entry.objects.create(number=number)
