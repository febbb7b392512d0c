import sys
import time

import pytest

_SUPERVISORS_PARTS = ("jobmaster.worker.pool.", "jobmaster.worker.database.", "jobmaster.worker.cluster_worker")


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
