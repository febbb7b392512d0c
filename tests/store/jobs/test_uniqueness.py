"""Unique keys beside callers that have not committed, limits, other databases and older snapshots."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs.settle import settle
from jobmaster.store.jobs.start import start
from jobmaster.testing import drain
from jobmaster.values.attempts import Ending
from tests.lab import jobs
from tests.lab.models import Note
from tests.store.jobs.steps import elsewhere, on_its_own_connection, take, uncommitted
from tests.store.rows import both_databases, coordinate, rows_of
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = both_databases
unique = jobs.echo.using(unique_key="{value}")


def run_what_may_start():
    return [taken.job.id for taken in start(clusters.get(), take())]


@pytest.mark.postgresql
def test_a_job_waits_for_the_callers_that_it_has_absorbed_and_for_no_later_one():
    first = unique.enqueue("k")
    with uncommitted(lambda: unique.enqueue("k")) as absorbed:
        assert (absorbed, run_what_may_start()) == (first, [])
        second = unique.using(run_after="1h").enqueue("k")
        # It is not claimed over and over meanwhile, and is in nobody's way.
        other = jobs.echo.enqueue()
        assert [taken.job.id for taken in take(1)] == [str(other.pk)]
    with uncommitted(lambda: unique.enqueue("k")) as later:
        assert (later, run_what_may_start()) == (second, [str(first.pk)])


@pytest.mark.postgresql
@pytest.mark.parametrize("waits_for", ["its time", "a parent", "a slot"])
def test_callers_do_not_keep_a_job_from_its_bucket(waits_for, configure):
    limited = {"concurrency_limit": 1}
    ahead = jobs.echo.using(**limited).enqueue()
    (running,) = start(clusters.get(), take())
    options = {"its time": {"run_after": "1d"}, "a parent": {"depends_on": ahead}, "a slot": limited}[waits_for]
    waiting = unique.using(**options).enqueue("k")
    assert run_what_may_start() == []
    with uncommitted(lambda: unique.enqueue("k")):
        running.started_at = time.monotonic()
        settle(clusters.get(), [running.end(Ending.SUCCEEDED, time.monotonic())])
        if waits_for == "its time":
            waiting.run_now()
        assert rows_of(waiting.pk) == [("default", "queued")]


@pytest.mark.postgresql
def test_a_migration_leaves_a_job_until_its_callers_have_committed(migrate):
    pinned, free = (unique.using(run_after="1d").enqueue(key) for key in "ab")
    migrate()
    with uncommitted(lambda: unique.enqueue("a")):
        coordinate()
        assert rows_of(pinned.pk) + rows_of(free.pk) == [("default", "held"), ("new", "held")]
    coordinate()
    assert rows_of(pinned.pk) == [("new", "held")]


@pytest.mark.slow
@pytest.mark.postgresql
def test_a_hot_key_keeps_running_and_misses_no_change(processes, ledger):
    processes.worker()
    stop = threading.Event()

    def save(number):
        while not stop.is_set():
            with transaction.atomic():
                jobs.read_notes.using(unique_key="all").enqueue()
                time.sleep(0.05 + number / 300)
                Note.objects.create(text=f"{number} {time.monotonic()}")

    with ThreadPoolExecutor(16) as pool:
        savers = [pool.submit(on_its_own_connection(save), number) for number in range(16)]
        try:
            wait_for(lambda: len(ledger.entries("read")) >= 5, patience=20)
        finally:
            stop.set()
    assert not any(saver.exception() for saver in savers)
    wait_until_finished(Job.objects)
    assert max(len(run["notes"]) for run in ledger.entries("read")) == Note.objects.count() > Job.objects.count()


@pytest.mark.slow
def test_one_job_waits_behind_a_limit_however_often_its_key_is_enqueued(processes, ledger):
    processes.worker()
    limited = jobs.mark.using(unique_key="k", concurrency_limit=1)
    wait_for_status(limited.enqueue(gate="go"), "running")
    assert len({wait_for_status(limited.enqueue(), "blocked").pk for _ in range(20)}) == 1
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert len(ledger.labels()) == 2


def test_a_job_absorbs_until_it_starts_or_is_to_be_cancelled():
    first = unique.enqueue("k")
    (buffered,) = take()
    assert unique.enqueue("k") == first
    settle(clusters.get(), [buffered.end(Ending.UNSTARTED, time.monotonic())])
    assert unique.enqueue("k") == first
    assert run_what_may_start() == [str(first.pk)]
    second = unique.enqueue("k")
    take()
    second.cancel()
    assert len({first, second, unique.enqueue("k")}) == 3


def test_beside_another_databases_transaction_a_duplicate_gives_the_waiting_job():
    waiting = unique.using(run_after="1h").enqueue("a")
    with transaction.atomic(using="other"):
        assert unique.enqueue("a").run_after == waiting.run_after
        new = unique.enqueue("b")
        assert unique.enqueue("b") == new
        ids = unique.enqueue_many([("c",), ("a",), ("b",), ("c",)])
    assert ids == [ids[0], waiting.pk, new.pk, ids[0]]
    assert set(Job.objects.values_list("pk", flat=True)) == set(ids)


def test_beside_another_databases_transaction_the_job_returned_exists_whatever_happens_meanwhile():
    parent = jobs.echo.using(run_after="1h").enqueue()
    ran = unique.enqueue("runs meanwhile")
    with transaction.atomic(using="other"):
        assert unique.enqueue("runs meanwhile") == ran
        elsewhere(run_what_may_start)
        with suppress(ZeroDivisionError), transaction.atomic(using="other"):
            unique.enqueue("rolled back once")
            raise ZeroDivisionError
        again = unique.enqueue("rolled back once")
        overtaken = unique.using(depends_on=parent).enqueue("overtaken")
        rival = elsewhere(lambda: unique.enqueue("overtaken"))
    assert Job.objects.filter(pk__in=[again.pk, overtaken.pk, rival.pk]).count() == 3
    assert overtaken.parent_links.get().parent == parent
    assert Job.objects.filter(unique_key="runs meanwhile").count() == 2
    again.cancel()
    with transaction.atomic(using="other"):
        assert unique.enqueue("rolled back once") != again


@pytest.mark.postgresql
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_an_older_snapshot_neither_fails_nor_is_absorbed_by_a_job_that_has_started(level):
    started = unique.enqueue("started")
    unchanged = unique.using(run_after="1h").enqueue("unchanged")
    with transaction.atomic():
        connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        assert Note.objects.count() == 0
        assert elsewhere(run_what_may_start) == [str(started.pk)]
        unseen = elsewhere(lambda: unique.enqueue("unseen"))
        ids = unique.enqueue_many([("unchanged",), ("started",), ("unseen",), ("free",)])
        assert unique.enqueue("unseen").status == "queued"
        Note.objects.create(text="the transaction goes on")
    assert ids[0] == unchanged.pk and not {started.pk, unseen.pk} & set(ids)
    assert {ran.pk for ran in drain()} >= {unseen.pk, *ids[1:]}


@pytest.mark.sqlite
@pytest.mark.parametrize("condition", ['"absorbs_duplicates"', '"absorbs_duplicates" = 1'])
def test_the_key_is_found_by_its_index_whichever_django_made_it(condition):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("DROP INDEX jobmaster_job_unique_key")
        cursor.execute(f"CREATE UNIQUE INDEX as_made ON jobmaster_job (cluster, name, unique_key) WHERE {condition}")
        with CaptureQueriesContext(connection) as queries:
            unique.enqueue("k")
        search = next(query["sql"] for query in queries if query["sql"].startswith("SELECT id, unique_key"))
        assert "as_made" in str(cursor.execute(f"EXPLAIN QUERY PLAN {search}").fetchall())
        transaction.set_rollback(True)
