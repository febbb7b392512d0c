"""The drain of 100,000 no-op jobs, in turn with that of the last release."""

from itertools import cycle

from tests.benchmarks.contenders import JOBMASTER, RELEASED
from tests.benchmarks.targets import Target

UNIT = "jobs/s"
ROUNDS = 9
TARGETS = [Target(JOBMASTER.name, "at least", 1.0, times=RELEASED.name)]
# Each goes first in every other round, so that a machine which drifts favours neither.
_ORDERS = cycle([(JOBMASTER, RELEASED), (RELEASED, JOBMASTER)])


def run(bench):
    return {contender.name: bench.drain(contender, 100_000) for contender in next(_ORDERS)}
