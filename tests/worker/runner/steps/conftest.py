import pytest

from jobmaster import job


@pytest.fixture
def start(db):
    """Use as a decorator on a function that takes the context. It gives the job, which is enqueued."""

    def start(func=None, **options):
        def enqueue(func):
            return job(**{"takes_context": True, "max_retries": 1, "retry_delay": 0} | options)(func).enqueue()

        return enqueue(func) if func else enqueue

    return start
