"""A backlog of 100,000 no-op jobs, from the first start to the last stored outcome.

jobmaster's jobs are plain sync functions, and pgqueuer's are async. The slow peers drain fewer.
"""

from tests.benchmarks.contenders import DJANGO_TASKS_DB, JOBMASTER, PGQUEUER, PROCRASTINATE, RAW_SQL
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [
    Target("jobmaster", "at least", 1.2, times="pgqueuer"),
    Target("jobmaster", "at least", 10, times="django-tasks-db"),
]
BACKLOGS = [
    (JOBMASTER, 100_000),
    (PGQUEUER, 100_000),
    (PROCRASTINATE, 3000),
    (DJANGO_TASKS_DB, 3000),
    (RAW_SQL, 100_000),
]


def run(bench):
    return {contender.name: bench.drain(contender, count) for contender, count in BACKLOGS}
