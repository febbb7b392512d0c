"""A real worker, and a database that refuses some of its writes or is full of other workers' jobs."""

import copy
from datetime import timedelta

import pytest
from django.conf import settings
from django.db import connection
from django.db.models import Count
from django.utils import timezone

from jobmaster import job
from jobmaster.models import Job
from tests.faults.test_crowds import add_copies
from tests.lab import jobs
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished


def test_refused_writes_harm_only_their_own_jobs_and_health_tells(triggers, processes, supervised, ledger, problems):
    triggers.refuse("INSERT", "jobmaster_log", "NEW.message = 'poison'")
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.status = 'running' AND NEW.lane = 'unstartable'")
    talker = supervised.log.enqueue("poison")
    unstartable = jobs.mark.using(lane="unstartable", max_retries=0).enqueue("never")
    others = jobs.mark.enqueue_many((number,) for number in range(200))
    worker = processes.worker()
    wait_until_finished(Job.objects)
    assert set(Job.objects.filter(pk__in=others).values_list("status", "attempts", "error")) == {("succeeded", 1, "")}
    assert "some lines of its log were dropped" in wait_for_status(talker, "succeeded").error
    assert "refused to record its start" in wait_for_status(unstartable, "failed").error
    assert sorted(ledger.labels(), key=str) == sorted([*range(200), "poison"], key=str)
    assert "poison" not in str(wait_for(lambda: problems("write_refused")))
    assert worker.stop() == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_busy", [False, True], ids=["they take every turn", "one has a runner"])
def test_claims_that_keep_failing_show_in_health_and_hold_up_no_other_lane(
    triggers, processes, configure, ledger, problems, is_busy
):
    configure(WORKER={"MAX_PROCESSES": 16 if is_busy else 1})
    worker = processes.worker()
    if is_busy:
        wait_for_status(jobs.mark.using(lane="cursed 1").enqueue(gate="go"), "running")
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.status = 'claimed' AND NEW.lane LIKE 'cursed _'")
    for lane in ("cursed 1", "cursed 2"):
        jobs.echo.using(lane=lane).enqueue()
    assert "claim jobs in the lane cursed" in wait_for(lambda: problems("statements_failing"))[0]["message"]
    # Many, since one may get through by luck. Their lane is the last to be opened, and the last by name.
    for options in [{}, {"max_retries": 0}, {"concurrency_limit": 1}] * 2:
        wait_for_status(jobs.echo.using(lane="sound", **options).enqueue(), "succeeded")
    triggers.drop()
    ledger.open("go")
    for one in Job.objects.all():
        wait_for_status(one, "succeeded")
    assert worker.stop() == 0


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_a_line_that_the_databases_encoding_lacks_is_stored_with_escapes(processes, postgres, supervised):
    with postgres.connect() as admin:
        admin.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    databases = copy.deepcopy(settings.DATABASES)
    databases["default"]["NAME"] = "latin"
    processes.run("migrate", "jobmaster", DATABASES=databases)
    processes.run("jobmaster", "jobs", "enqueue", supervised.log_a_price.name, DATABASES=databases)
    processes.burst(DATABASES=databases)
    with postgres.connect("latin") as latin:
        row = latin.execute(
            "SELECT status, message FROM jobmaster_job j JOIN jobmaster_log ON job_id = j.id"
        ).fetchall()
    assert row == [("succeeded", "5 \\u20ac")]


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_claims_do_not_read_another_workers_backlog_each_time(processes):
    @job(name="lab.not_known_to_the_worker")
    def foreign():
        pass

    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'jobmaster_job'"
            )
            return cursor.fetchone()[0]

    backlog, count, long_ago = 100_000, 60, timezone.now() - timedelta(hours=1)
    add_copies(foreign.using(run_after=long_ago).enqueue(), backlog)
    before = rows_read()
    worker = processes.worker("--no-coordinator")
    for _ in range(count):
        wait_for_status(jobs.echo.enqueue(), "succeeded")
    wait_for_status(jobs.echo.using(run_after=long_ago - timedelta(hours=1)).enqueue(), "succeeded")
    assert worker.stop() == 0
    assert wait_for(lambda: (rows_read() - before) // backlog) < count / 3
    processes.burst("--no-coordinator")


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_claims_of_quick_jobs_grow_however_long_each_takes(processes, postgres):
    jobs.nothing.enqueue_many([()] * 3000)
    claimed = Job.objects.filter(status="claimed").values("claim").annotate(jobs=Count("claim"))
    with Proxy(postgres.port, delay=0.2) as proxy:
        processes.worker("--no-coordinator", port=proxy.port)
        wait_for(lambda: claimed.filter(jobs__gte=100).exists())


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_an_idle_worker_leaves_no_backend_waiting_behind_an_open_alter_table(processes, postgres, configure):
    def waiting():
        with connection.cursor() as cursor:
            return set(cursor.execute("SELECT pid FROM pg_locks WHERE NOT granted").fetchall())

    configure(WORKER={"CLAIM_LEASE": "20s"})
    processes.worker()
    with postgres.connect(connection.settings_dict["NAME"]) as admin, admin.transaction(force_rollback=True):
        admin.execute("ALTER TABLE jobmaster_job ADD COLUMN extra integer")
        first = wait_for(waiting)
        wait_for(lambda: (now := waiting()) and now.isdisjoint(first))
    wait_for_status(jobs.echo.enqueue(), "succeeded")
