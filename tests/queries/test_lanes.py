from uuid import uuid4

import pytest
from django.utils import timezone

from jobmaster.queries import lanes
from jobmaster.store.cluster import clusters
from tests.lab import jobs
from tests.monitoring.states import forced, live_worker

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("cap", "running", "processes"),
    [
        (None, {"mail": 4, "exports": 4}, {"default": 4, "mail": 4}),
        (3, {"cron": 4, "own": 6}, {"default": 3, "cron": 4, "own": 6}),
        (6, {"mail": 1}, {"default": 4, "mail": 4}),
        (6, {"mail": 3, "exports": 3}, {"default": 2, "mail": 3, "exports": 3}),
        (1, {"mail": 1}, {"default": 1, "mail": 1}),
    ],
)
def test_a_lane_is_promised_no_more_than_the_cap_leaves_it(cap, running, processes):
    worker = live_worker(lanes={"*": 4, "own": 6}, max_processes=cap)
    for lane, count in running.items():
        for _ in range(count):
            forced(jobs.nothing.enqueue(), status="running", lane=lane, worker_id=worker.pk, claim=uuid4())
    listed = {lane["name"]: lane["processes"] for lane in lanes.listing(clusters.get(), timezone.now())}
    assert {name: listed[name] for name in processes} == processes
