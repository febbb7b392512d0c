"""The sweep that makes up for a lost review of links."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobmaster.coordinator.duties import DEPENDENCIES
from jobmaster.coordinator.duty import Turn
from jobmaster.coordinator.loop import exhaust
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import dependencies
from tests.lab.jobs import echo

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(dependencies, "BATCH", 2)
    monkeypatch.setattr(dependencies, "_SWEPT_AT_ONCE", 5)


def test_links_that_only_wait_take_one_query_a_turn_and_no_extra_turns():
    echo.using(depends_on=[echo.enqueue()]).enqueue_many([()] * 4)
    turn = Turn(clusters.get(), may_judge=True)
    with CaptureQueriesContext(connection) as queries:
        assert (DEPENDENCIES.run(turn), turn.bookmark) == (None, 0)
    assert len(queries) == 1


@pytest.mark.parametrize("ended", [[0], [4], [5], [11], [0, 1, 2, 3, 4, 5, 6, 10]])
def test_it_finds_every_link_whose_parent_has_ended_or_gone(ended):
    parents = echo.enqueue_many([()] * 12)
    children = [echo.using(depends_on=[parent]).enqueue().pk for parent in parents]
    gone, *succeeded = (parents[place] for place in ended)
    table(Job, "default").filter(pk=gone).delete()
    table(Job, "default").filter(pk__in=succeeded).update(status="succeeded")
    exhaust(DEPENDENCIES, clusters.get())
    freed = Job.objects.filter(pk__in=children).exclude(status="blocked")
    assert sorted(children.index(job.pk) for job in freed) == ended
