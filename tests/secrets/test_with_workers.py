import base64
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

import jobmaster
from jobmaster.api import registry
from jobmaster.models import Cluster, Declaration, Job, Schedule
from jobmaster.monitoring import health
from jobmaster.store.db.transactions import table
from jobmaster.values.redaction import MASK
from tests.secrets.stored import CARD, NEW, OLD, is_stored
from tests.support.waiting import wait_for

PAY, COMPLAIN = "tests.lab.secret_jobs.pay", "tests.lab.secret_jobs.complain"


@pytest.fixture
def start(processes, settings):
    """A worker with these keys. This process knows its jobs as they are published."""
    registry.definitions.pop(PAY, None)
    own = settings.JOBMASTER | {"IMPORTS": ["tests.lab.secret_jobs"]}
    return lambda key, *fallbacks: processes.worker(
        JOBMASTER=own, SECRET_KEY=key, SECRET_KEY_FALLBACKS=fallbacks, env={"LAB_CARD": CARD}
    )


@pytest.fixture
def dump(request):
    def dump():
        name = connection.settings_dict["NAME"]
        if connection.vendor == "sqlite":
            with closing(sqlite3.connect(name)) as database:
                return "\n".join(database.iterdump())
        server = request.getfixturevalue("postgres")
        return subprocess.check_output([server.binaries / "pg_dump", server.url(name)], text=True)

    return dump


def finished(count):
    wait_for(lambda: Job.objects.filter(finished_at__isnull=False).count() >= count)


@pytest.mark.slow
def test_a_dump_holds_no_secret_whatever_the_job_does_with_it(start, dump, ledger, settings):
    settings.SECRET_KEY = OLD
    start(OLD)
    wait_for(Schedule.objects.first).trigger()
    good = jobmaster.enqueue(PAY, ["good"], {"card": CARD})
    bad = jobmaster.enqueue(PAY, ["bad", CARD, True], on_failure=COMPLAIN)
    finished(4)

    assert {entry["card"] for entry in ledger.entries()} == {CARD}
    good, bad, handler = map(jobmaster.get_job, (good.pk, bad.pk, Job.objects.get(name=COMPLAIN).pk))
    said = f"said {MASK} b'{MASK}' {MASK} \"{MASK}\" Basic YW5uOm{MASK} end"
    assert good.result == {"receipt": [said], MASK: 1}
    assert bad.error == handler.error == f"ValueError: {said}"
    assert bad.logs.get().message == bad.progress["message"] == said
    text = dump()
    assert "YW5uOm" in text
    assert "sesame" not in text
    assert base64.b64encode(f"ann:{CARD}".encode()).decode()[8:20] not in text


@pytest.mark.slow
def test_a_key_is_rotated_with_jobs_and_schedules_waiting(start, ledger, settings, run):
    # A worker that has been given the new key too early.
    worker = start(NEW)
    settings.SECRET_KEY = OLD
    early = jobmaster.enqueue(PAY, ["early", CARD], concurrency_limit=1)
    later = jobmaster.enqueue(PAY, ["later", CARD], run_after="1d")
    schedule = Schedule.objects.create(name="stored", job_name=PAY, every="1d", args=["stored", CARD])
    wait_for(Job.objects.filter(pk=early.pk, unfit=True).exists)
    settings.SECRET_KEY = NEW
    for number in range(3):
        jobmaster.enqueue(PAY, ["new", CARD], concurrency_limit=1)
        finished(number + 1)
    early.refresh_from_db()
    assert (early.attempts, early.retries_used, early.failures.count(), early.is_finished) == (0, 0, 0, False)
    assert worker.output.count("could not decrypt") == 1
    long_ago = timezone.now() - timedelta(minutes=2)
    table(Job, "default").filter(pk=early.pk).update(run_after=long_ago, created_at=long_ago)
    (problem,) = [one for one in health.check()["problems"] if one["code"] == "cannot_decrypt"]
    assert "SECRET_KEY_FALLBACKS" in problem["message"]

    # With the old key as a fallback, a worker runs it.
    worker.stop()
    worker = start(NEW, OLD)
    finished(4)
    worker.stop()
    assert Declaration.objects.count() == 1

    # After the command, no process needs the old key.
    settings.SECRET_KEY_FALLBACKS = [OLD]
    run("reencrypt")
    settings.SECRET_KEY_FALLBACKS = []
    later.run_now()
    for one in Schedule.objects.all():
        one.trigger()
    start(NEW)
    finished(7)
    assert sorted(ledger.labels()) == ["early", "in code", "later", "new", "new", "new", schedule.name]
    assert {entry["card"] for entry in ledger.entries()} == {CARD}


@pytest.mark.slow
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_jobs_and_schedules_stay_encrypted_through_a_live_migration(processes, configure, ledger):
    configure(IMPORTS=["tests.lab.secret_jobs"], CLUSTERS={"default": {}, "new": {"DATABASE": "other"}})
    processes.worker()
    held = jobmaster.enqueue(PAY, ["held", CARD], run_after="1d", unique_key="{label}")
    failing = jobmaster.enqueue(PAY, ["failing", CARD, True], run_after="1d", on_failure=COMPLAIN)
    Schedule.objects.create(name="stored", job_name=PAY, every="1d", kwargs={"label": "stored", "card": CARD})

    source = Cluster.objects.get(name="default")
    source.migrate_to = "new"
    source.save()
    moved = Job.objects.in_cluster("new")
    wait_for(lambda: moved.filter(move_id=None).count() == 2 and not Job.objects.using("default").exists())
    jobmaster.enqueue(PAY, ["meanwhile"], {"card": CARD})
    wait_for(Schedule.objects.in_cluster("new").filter(move_id=None, status="active").first).trigger()
    held.run_now()
    failing.run_now()
    wait_for(lambda: moved.filter(finished_at__isnull=False).count() == 5)

    assert sorted(ledger.labels()) == ["failing", "held", "meanwhile", "stored"]
    assert {entry["card"] for entry in ledger.entries()} == {CARD}
    assert MASK in moved.get(name=COMPLAIN).error
    assert is_stored("YW5uOm")
    assert not is_stored()
