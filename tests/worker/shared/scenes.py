from jobmaster.models import Job
from tests.support.waiting import wait_for


def history(job):
    """Its status, the retries that it has spent, and how its other attempts ended."""
    job = Job.objects.get(pk=getattr(job, "pk", job))
    return job.status, job.retries_used, [failure.kind for failure in job.failures.all()]


def pids(ledger, label=None):
    return [entry["pid"] for entry in ledger.entries("start") if label in (None, entry["label"])]


def wait_for_starts(ledger, count):
    wait_for(lambda: len(ledger.entries("start")) >= count)
