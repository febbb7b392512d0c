"""A summary that depends on 50,000 jobs, one in a hundred failing, against one that depends on 5,000.

The time for each parent, from the first enqueue to the summary's stored outcome, with a worker up and idle.
"""

import time

from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "µs a parent"
TARGETS = [Target("50,000 parents", "at most", 1.5, times="5,000 parents")]


def run(bench):
    return {f"{count:,} parents": fan_in(bench, bench.scaled(count)) for count in (50_000, 5000)}


def fan_in(bench, count):
    with bench.site() as site, site.workers():
        site.warm_up()
        numbers = site.take_numbers(count - count // 100 + 1)
        summary, began = site.call(enqueue_all, first=numbers.start, last=numbers[-1], failing=count // 100)
        site.wait_until_stored()
        ended = site.sql("SELECT pg_xact_commit_timestamp(xmin) FROM jobmaster_job WHERE id = %s", [summary])
        later = "SELECT count(*) FROM jobmaster_job WHERE id <> %s AND NOT pg_xact_commit_timestamp(xmin) < %s"
        if site.sql(later, [summary, ended]):
            raise BenchmarkError("The summary did not wait for its last parent.")
        return (ended.timestamp() - began) / count * 1e6


def enqueue_all(first, last, failing):
    from django.db import transaction

    from tests.benchmarks.project import jobs

    began = time.time()
    with transaction.atomic():
        parents = jobs.noop.enqueue_many((number,) for number in range(first, last))
        parents += jobs.refuse.enqueue_many([()] * failing)
        summary = jobs.noop.using(depends_on=parents, allow_failed_dependencies=True).enqueue(last)
    return str(summary.pk), began
