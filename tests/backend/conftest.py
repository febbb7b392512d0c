import copy

import pytest

from tests.backend.framework import backend, signals


@pytest.fixture(autouse=True)
def _tasks_point_here(settings):
    settings.TASKS = {"default": backend()}


@pytest.fixture
def heard():
    """Each signal's name and sender, with the result as it was then."""
    names = {signals.task_enqueued: "enqueued", signals.task_started: "started", signals.task_finished: "finished"}
    calls = []

    def hear(signal, sender, task_result, **kwargs):
        calls.append((names[signal], sender, copy.copy(task_result)))

    for signal in names:
        signal.connect(hear)
    yield calls
    for signal in names:
        signal.disconnect(hear)
