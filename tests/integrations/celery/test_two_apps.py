"""A second Celery app in the project, with settings of its own."""

import sys
from fractions import Fraction

import pytest
from celery import Celery, _state
from kombu import Exchange, Queue

from jobmaster.api import registry
from jobmaster.testing import drain
from tests.lab.on_celery import tasks


def halve(number):
    return number / 2


@pytest.fixture
def second(app, monkeypatch):
    definitions, finalizers = dict(registry.definitions), set(_state._on_app_finalizers)
    second = Celery("second", broker="jobmaster://", backend="jobmaster", set_as_current=False)
    second.conf.update(
        task_serializer="pickle",
        result_serializer="pickle",
        accept_content=["pickle"],
        task_default_queue="sums",
        task_queues=[Queue("sums", Exchange("maths", "topic"), "sums.#")],
    )
    task = second.task(halve)
    # As at a project's start, where Celery gives each app a copy of the others' tasks.
    app.task(halve, shared=False)
    monkeypatch.setattr(sys.modules[__name__], "halve", task)
    yield second
    app.tasks.pop(task.name)
    app.set_current()
    second.close()
    _state._on_app_finalizers &= finalizers
    registry.definitions.clear()
    registry.definitions.update(definitions)


def test_each_task_runs_with_the_settings_of_its_own_app(second):
    half, total = halve.delay(Fraction(1, 3)), tasks.add.delay(1, 1)
    assert sorted(job.lane for job in drain()) == ["celery", "sums"]
    assert (half.get(timeout=1), total.get(timeout=1)) == (Fraction(1, 6), 2)


def test_a_task_of_the_second_app_leaves_the_first_one_current(second):
    halve.delay(1)
    drain()
    total = tasks.add.delay(1, 1)
    assert [job.lane for job in drain()] == ["celery"]
    assert total.get(timeout=1) == 2


def test_the_second_apps_exchanges_and_revocations(second):
    result = halve.apply_async([1], exchange="maths", routing_key="sums.small")
    result.revoke()
    assert result.state == "REVOKED"
    assert [job.lane for job in drain()] == ["sums"]
