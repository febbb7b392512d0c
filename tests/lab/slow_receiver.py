"""A receiver that waits at the gate which a job's metadata names."""

from django.dispatch import receiver

from jobmaster.signals import job_finished
from tests.lab.ledger import Ledger


@receiver(job_finished)
def hold_up_telling(context, **kwargs):
    if gate := context.metadata.get("telling waits at"):
        Ledger().wait_at(gate)
        Ledger().write("told")
