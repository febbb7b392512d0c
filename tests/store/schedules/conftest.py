from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from jobmaster.coordinator.duties import FIRING
from jobmaster.coordinator.loop import exhaust
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from tests.lab import jobs


@pytest.fixture
def travel():
    """Set the store's clock, in this process, to an ISO time. It runs on from there."""
    yield lambda moment: clock.set_ahead(datetime.fromisoformat(moment) - timezone.now(), lambda: True)
    clock.set_ahead(timedelta(0), lambda: False)


@pytest.fixture
def create(db):
    def create(name="s", **fields):
        timing = {} if "every" in fields else {"cron": "* * * * *"}
        return Schedule.objects.create(name=name, **{"job_name": jobs.echo.name} | timing | fields)

    return create


@pytest.fixture
def fire_at(travel):
    def fire_at(moment):
        travel(moment)
        exhaust(FIRING, clusters.get())

    return fire_at
