import pytest

from jobmaster import job
from tests.management.conftest import run  # noqa: F401


@pytest.fixture
def got():
    """The arguments that `charge` has run with."""
    return []


@pytest.fixture
def charge(got):
    @job(name="charge", secret_args=["card"], max_retries=0)
    def charge(order, card=None):
        got.append((order, card))

    return charge
