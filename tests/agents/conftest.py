from functools import partial

import pytest
from django.test import Client

from tests.agents.fleet import HUB_SETTINGS, Caller, OneThreadServer, start_agent


@pytest.fixture(autouse=True)
def _hub_settings(configure):
    configure(**HUB_SETTINGS)


@pytest.fixture
def hub(transactional_db):
    with OneThreadServer() as server:
        yield server


@pytest.fixture
def dial(hub, processes):
    """Start a real agent, with these AGENT keys."""
    return partial(start_agent, processes, hub.url)


@pytest.fixture
def caller():
    return Caller(Client(enforce_csrf_checks=True))
