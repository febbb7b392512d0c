import importlib
import sys
import time

import pytest

from jobmaster.monitoring import health

_SUPERVISORS_PARTS = (
    "jobmaster.worker.pool.",
    "jobmaster.worker.database.",
    "jobmaster.worker.cluster_",
    "jobmaster.process.troubles",
)


class Clock:
    """Stands in for the module `time`. It starts at the host's monotonic time, and moves only when told to."""

    def __init__(self):
        self.now = time.monotonic()

    def monotonic(self):
        return self.now

    def advance(self, seconds):
        """Returns the new time."""
        self.now += seconds
        return self.now

    def __getattr__(self, name):
        return getattr(time, name)


@pytest.fixture
def clock(monkeypatch):
    """The clock of the supervisor's parts. Runners, the store and the tests' own waits keep the real one."""
    clock = Clock()
    for name, module in list(sys.modules.items()):
        if name.startswith(_SUPERVISORS_PARTS) and getattr(module, "time", None) is time:
            monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def supervised(configure):
    """The module of that name in the lab, which workers then import too."""
    configure(IMPORTS=["tests.lab.supervised"])
    return importlib.reload(importlib.import_module("tests.lab.supervised"))


@pytest.fixture
def problems():
    """Call it with a code, for what health says under it."""
    return lambda code: [problem for problem in health.check()["problems"] if problem["code"] == code]
