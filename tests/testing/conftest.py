import pytest

from jobmaster import job

WAYS = ["rolls back", "commits"]


@pytest.fixture(params=[pytest.param(way, marks=pytest.mark.django_db(transaction=way == "commits")) for way in WAYS])
def either_db():
    """With and without a transaction around the test."""


@pytest.fixture
def run():
    """Enqueue a function of the test's own."""
    return lambda func, **options: job(**{"max_retries": 0} | options)(func).enqueue()
