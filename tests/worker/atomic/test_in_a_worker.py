import importlib
import signal
import time

import pytest
from django.db import connection, transaction
from django.db.models import Sum

from jobmaster.models import Failure, Job, Log, Tally
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs import recover
from tests.lab import jobs
from tests.lab.models import Note
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(configure):
    configure(IMPORTS=["tests.lab.atomic_jobs"])
    return importlib.reload(importlib.import_module("tests.lab.atomic_jobs"))


def notes():
    return sorted(Note.objects.values_list("text", flat=True))


def lines(job):
    return list(Log.objects.filter(job_id=job.pk).order_by("id").values_list("message", flat=True))


def kinds(job):
    return list(Failure.objects.filter(job_id=job.pk).order_by("id").values_list("kind", flat=True))


def test_only_a_success_has_an_effect_and_only_one(processes, lab, ledger):
    processes.worker()
    for definition in (lab.alone, lab.on_a_thread):
        Note.objects.all().delete()
        crashed = wait_for_status(definition.enqueue("crashed", dies=True), "succeeded")
        assert (crashed.attempts, crashed.result, crashed.progress["done"]) == (2, "crashed", 2)
        for swallows in (False, True):
            late = definition.using(timeout="300ms", max_retries=1).enqueue("late", gate="never", swallows=swallows)
            assert set(kinds(wait_for_status(late, "failed"))) <= {"timeout", "interrupted"}
        assert notes() == ["crashed"]
    assert ledger.labels("committed") == ["crashed"] * 2


def test_limits_dependants_unique_keys_and_tallies_follow_a_success(processes, lab):
    limited = lab.quietly.using(concurrency_limit=1).enqueue_many([(f"{n:02}",) for n in range(30)])
    unique = lab.quietly.using(unique_key="key").enqueue("unique")
    child = jobs.echo.using(depends_on=[limited[-1], unique]).enqueue()
    # With no coordinator, nobody makes up for what the worker forgets.
    processes.worker("--no-coordinator")
    wait_for_status(child, "succeeded")
    assert wait_for_status(lab.quietly.using(unique_key="key").enqueue("unique"), "succeeded") != unique
    wait_until_finished(Job.objects)
    assert notes() == [f"{n:02}" for n in range(30)] + ["unique"] * 2
    counted = Tally.objects.filter(name=lab.quietly.name)
    assert counted.aggregate(count=Sum("count"))["count"] == 32
    assert all(sum(row.run_histogram) == sum(row.wait_histogram) == row.count for row in counted)


def test_a_job_that_has_committed_is_neither_stopped_nor_failed(processes, lab, ledger):
    worker = processes.worker()
    patient = [one.enqueue("patient", after_commit="go") for one in (lab.alone, lab.on_a_thread)]
    wait_for(lambda: ledger.labels("committed") == ["patient"] * 2)
    # By the time that this has timed out, the worker has found several times that the others' tokens are gone.
    overdue = lab.alone.using(timeout="2s").enqueue("overdue", after_commit="never")
    wait_for(lambda: f"{overdue.pk} succeeded" in worker.output)
    ledger.open("go")
    for job in patient:
        wait_for(lambda job=job: lines(job) == ["before", "last", "after"])
    assert "cut short after its commit" in worker.output
    assert not Failure.objects.exists()
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}
    assert notes() == ["overdue", "patient", "patient"]


@pytest.mark.postgresql
@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
def test_a_long_job_can_be_watched_cancelled_and_taken_over(processes, lab, ledger, postgres, level):
    options = {"isolation_level": 3} if level == "repeatable read" else {}
    databases = {alias: connection.settings_dict | {"OPTIONS": options} for alias in ["default"]}
    worker = processes.worker(DATABASES=databases)
    watched, cancelled, taken = (lab.alone.enqueue(name, gate=name) for name in ("watched", "cancelled", "taken"))
    wait_for(lambda: len(ledger.labels()) == 3)
    wait_for_status(watched, "running")
    # Long enough for the worker to have news of each.
    wait_for_status(jobs.mark.enqueue(seconds=0.7), "succeeded")
    assert lines(watched) == ([] if options else ["before"])

    # Frozen, it cannot stop them, so only the fence keeps them from committing.
    worker.send_signal(signal.SIGSTOP)
    cancelled.cancel()
    with transaction.atomic():
        recover.take_back(clusters.get(), [taken.pk], "Taken.")
    for name in ("cancelled", "taken", "watched"):
        ledger.open(name)
    wait_for_status(watched, "succeeded")
    wait_for(lambda: not is_in_transaction("lab_note"))
    assert notes() == ["watched"]
    assert lines(watched) == ["before", "last"]
    worker.send_signal(signal.SIGCONT)

    wait_for_status(cancelled, "cancelled")
    wait_for_status(taken, "succeeded")
    assert (watched.attempts, kinds(watched), kinds(taken)) == (1, [], ["lost"])
    assert notes() == ["taken", "watched"]


def is_in_transaction(table):
    with connection.cursor() as cursor:
        return cursor.execute("SELECT FROM pg_locks WHERE relation = %s::regclass", [table]).fetchall()


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_lost_reply_to_the_commit_is_a_success_all_the_same(processes, lab, ledger, postgres):
    with Proxy(postgres.port) as proxy:
        worker = processes.worker(port=proxy.port)
        job = lab.alone.enqueue("once", gate="go")
        wait_for(ledger.labels)
        was_lost = proxy.drop_reply_to(b"COMMIT", after=b"jobmaster_tally")
        ledger.open("go")
        wait_for(lambda: f"{job.pk} succeeded" in worker.output)
        assert was_lost.is_set()
        assert worker.stop() == 0
    assert (notes(), ledger.labels(), ledger.labels("end"), kinds(job)) == (["once"], ["once"], ["once"], [])
    assert "OperationalError" not in worker.output


@pytest.mark.sqlite
def test_holding_sqlites_lock_for_longer_than_the_lease_costs_nobody_an_attempt(processes, lab, ledger, configure):
    configure(WORKER={"CLAIM_LEASE": "2s", "HEARTBEAT_INTERVAL": "600ms"})
    databases = {"default": connection.settings_dict | {"OPTIONS": {"timeout": 1}}}
    processes.worker(DATABASES=databases)
    processes.worker(DATABASES=databases)
    neighbour = wait_for_status(jobs.mark.enqueue(gate="go"), "running")
    # Nobody recovers a job before it has had a lease of contact.
    time.sleep(2)
    lab.alone.enqueue_many([{"text": "first", "seconds": 1.7}, {"text": "second", "seconds": 3}])
    wait_until_finished(Job.objects.exclude(pk=neighbour.pk))
    ledger.open("go")
    wait_until_finished(Job.objects)
    assert set(Job.objects.values_list("status", "attempts")) == {("succeeded", 1)}
    assert notes() == ["first", "second"]
