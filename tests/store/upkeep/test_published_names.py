from datetime import timedelta

import pytest

import jobmaster
from jobmaster.api import registry
from jobmaster.exceptions import UnknownJob
from jobmaster.models import PublishedJob, Schedule
from jobmaster.process import startup
from jobmaster.store.cluster import catalog, clusters, workers
from jobmaster.store.db import clock
from jobmaster.store.upkeep.published_names import forget_removed
from tests.store.rows import coordinate


def export():
    pass


@pytest.fixture(autouse=True)
def _removed_from_the_code(db):
    jobmaster.job(name="gone", aliases=["long gone"], lane="exports")(export)
    catalog.publish()
    del registry.definitions["gone"], registry.definitions["long gone"]
    yield
    clock.set_ahead(timedelta(0), lambda: False)


def pass_days(days, lanes=None, look=forget_removed):
    """A worker of today's code serves these lanes meanwhile."""
    worker = startup.describe_self(clusters.get(), lanes or {}, coordinates=True)
    for _ in range(int(days * 24 / 20)):
        clock.set_ahead(clock.ahead() + timedelta(hours=20), lambda: True)
        workers.renew("default", worker)
        look(clusters.get())


def forgotten():
    return {"gone", "long gone", *registry.definitions} - set(PublishedJob.objects.values_list("name", flat=True))


def test_a_name_that_the_workers_of_its_lane_have_lacked_for_a_month_is_forgotten():
    pass_days(30, {"*": 1})
    assert not forgotten()
    pass_days(2, {"*": 1}, look=lambda cluster: coordinate())
    assert forgotten() == {"gone", "long gone"}
    with pytest.raises(UnknownJob):
        jobmaster.enqueue("gone")


@pytest.mark.parametrize("meanwhile", ["no worker", "workers of other lanes", "no coordinator"])
def test_time_without_a_worker_for_its_lane_does_not_count(meanwhile):
    pass_days(1, {"*": 1})
    if meanwhile == "no coordinator":
        clock.set_ahead(timedelta(days=90), lambda: True)
    else:
        pass_days(32, {"default": 1} if meanwhile == "workers of other lanes" else None)
    pass_days(2, {"exports": 1})
    assert not forgotten()


@pytest.mark.parametrize("use", ["a waiting job", "a schedule"])
def test_a_name_in_use_is_kept(use):
    if use == "a schedule":
        Schedule.objects.create(name="yearly", job_name="gone", every="365d")
    else:
        jobmaster.enqueue("gone")
    pass_days(32, {"*": 1})
    assert forgotten() == {"long gone"}
