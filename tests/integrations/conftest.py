import importlib

import pytest

from tests.support.collector import Collector
from tests.support.examples import settings_with

PASSWORD = "hunter2 & sons/9"


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture
def observed(configure):
    configure(IMPORTS=["tests.lab.observed"], WORKER={"PROCESSES": 1})
    return importlib.reload(importlib.import_module("tests.lab.observed"))


@pytest.fixture
def project(collector, tmp_path):
    """Call it with the end of a settings file, for the environment of a process that sends to the collector."""
    return lambda *parts: settings_with(tmp_path, *parts) | collector.environment | {"LAB_PASSWORD": PASSWORD}
