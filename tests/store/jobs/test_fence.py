import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection, connections, transaction

from jobmaster.exceptions import ClaimLost
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db.dialects import postgresql_atomic, postgresql_fence
from jobmaster.store.db.transactions import skipping_locked, table
from jobmaster.store.jobs import recover
from jobmaster.store.jobs.claim import rebuild
from jobmaster.store.jobs.fence import commit_once, fence
from jobmaster.values.attempts import Hold
from tests.lab import jobs
from tests.store.jobs.steps import elsewhere, on_its_own_connection, take
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def hold():
    jobs.echo.enqueue()
    (claim,) = take()
    return Hold(*clusters.get().origin, claim.job.id, claim.token)


def test_the_fence_tells_of_a_cancellation(hold):
    with transaction.atomic():
        assert fence(hold) is False
    Job.objects.get().cancel()
    with transaction.atomic():
        assert fence(hold) is True


def test_the_fence_waits_for_a_takeover_that_has_not_committed(hold):
    has_begun = threading.Event()

    def write():
        has_begun.set()
        commit_once(hold, jobs.echo.enqueue, lambda _: fence(hold), lambda: False)

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            recover.take_back(clusters.get(), [hold.job_id], "Taken.")
            writing = pool.submit(on_its_own_connection(write))
            has_begun.wait()
            while connection.vendor == "postgresql" and not writing.done() and not someone_waits():
                pass
        with pytest.raises(ClaimLost):
            writing.result()
    assert Job.objects.count() == 1


@pytest.mark.postgresql
@pytest.mark.parametrize("how", ["fence", "success"])
def test_a_runner_that_freezes_with_the_lock_loses_it(hold, how, monkeypatch):
    impatient = postgresql_fence.LET_GO_IF_SILENT.replace("10s", "50ms")
    for module in (postgresql_fence, postgresql_atomic):
        monkeypatch.setattr(module, "LET_GO_IF_SILENT", impatient)
    (claim,) = rebuild("default", {(hold.job_id, hold.token)})

    def can_be_locked():
        with transaction.atomic():
            return list(skipping_locked(table(Job, "default")))

    def freeze(_):
        fence(hold) if how == "fence" else postgresql_atomic.succeed(connections["default"], claim, commits=False)
        wait_for(lambda: elsewhere(can_be_locked))

    with pytest.raises(DatabaseError):
        commit_once(hold, jobs.echo.enqueue, freeze, lambda: Job.objects.count() > 1)
    assert Job.objects.get().status == "claimed"


def someone_waits():
    with connection.cursor() as cursor:
        return cursor.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall()
