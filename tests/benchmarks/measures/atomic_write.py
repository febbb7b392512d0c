"""A backlog of jobs that each do one ORM write, with atomic=True and without."""

from itertools import cycle

from tests.benchmarks.contenders import EXACTLY_ONCE, JOBMASTER
from tests.benchmarks.measures.drain_orm import JOBS, check_entries
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("atomic", "at least", 0.6, times="plain")]
_SIDES = [("atomic", EXACTLY_ONCE, "write_atomically"), ("plain", JOBMASTER, "write")]
_ORDERS = cycle([_SIDES, _SIDES[::-1]])


def run(bench):
    figures = {}
    for label, contender, kind in next(_ORDERS):
        with bench.site(contender) as site:
            figures[label] = site.drain(bench.scaled(JOBS), kind)
            check_entries(site)
    return figures
