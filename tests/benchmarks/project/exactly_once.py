"""Jobs that are atomic or have steps. The released code has neither, so only some measures import this."""

from jobmaster import job
from tests.benchmarks.project.work import write_entry


@job(atomic=True)
def write_atomically(number):
    write_entry(number)
