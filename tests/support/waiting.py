import time

# Long, because only a failing test waits this long.
PATIENCE = 60


def wait_for(condition, patience=PATIENCE):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {patience} s"
        time.sleep(0.02)
    return value


def wait_for_status(job, *statuses):
    """A job may be "running" before its first line has run. Only the ledger tells that it has."""
    deadline = time.monotonic() + PATIENCE
    while job.refresh_from_db() or job.status not in statuses:
        assert time.monotonic() < deadline, f"{job} is {job.status}, not {' or '.join(statuses)}: {job.error}"
        time.sleep(0.02)
    return job


def wait_until_finished(jobs):
    """`jobs` is a queryset or a manager."""
    wait_for(lambda: not jobs.filter(finished_at__isnull=True).exists())
