"""A stopped job's statements end with it."""

import os
import signal
import threading
from contextlib import ExitStack

import psycopg
import pytest
from django.db import connection

from jobmaster.models import Job
from tests.lab import statements
from tests.lab.models import Note
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])
SLEEPING = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def sleeping():
    with connection.cursor() as cursor:
        return cursor.execute(f"SELECT count(*) {SLEEPING}").fetchone()[0]


@pytest.fixture(autouse=True)
def _statements(configure, processes):
    configure(IMPORTS=["tests.lab.statements"])
    yield
    if connection.vendor == "postgresql":
        connection.cursor().execute(f"SELECT pg_terminate_backend(pid) {SLEEPING}")


def test_the_statement_is_cancelled_at_once_and_finally_can_use_the_database(processes, ledger):
    # So long that it is not the kill that ends them.
    patient = {"stop_grace": "1h", "timeout": "never"}
    ways = ["plain", "on a thread"]
    if connection.vendor == "postgresql":
        # On SQLite it would hold the lock that cancelling needs.
        ways.append("in a transaction")
    for how in ways:
        statements.endless.using(**patient).enqueue(how)
    for on_main_thread in (True, False):
        statements.endless_async.using(**patient).enqueue(on_main_thread)
    processes.worker("--processes", 5)
    wait_for(lambda: len(ledger.labels()) == len(ways) + 2)
    if connection.vendor == "postgresql":
        wait_for(lambda: sleeping() == 5)
    Job.objects.all().cancel()
    wait_until_finished(Job.objects)
    assert connection.vendor == "sqlite" or not sleeping()
    assert set(Job.objects.values_list("status", flat=True)) == {"cancelled"}
    assert set(Note.objects.values_list("text", flat=True)) == {*ways, "async True", "async False"}


def test_a_timeout_is_raised_from_inside_the_statement(processes):
    slow = statements.endless.using(timeout="1s", stop_grace="1h").enqueue("plain")
    processes.burst()
    assert wait_for_status(slow, "failed").error == "Timed out after 1s."
    assert slow.failures.get().traceback.rstrip().endswith("JobTimeout: The job ran past its timeout.")
    assert Note.objects.get().text == "plain"


@pytest.mark.slow
@pytest.mark.postgresql
def test_statements_have_ended_by_the_time_a_killed_job_shows_as_finished(processes, ledger):
    processes.worker("--processes", 1)
    for finish in (lambda job: job.cancel(), lambda _: os.kill(ledger.entries()[-1]["pid"], signal.SIGKILL)):
        deaf = statements.endless_and_deaf.using(stop_grace="100ms").enqueue()
        wait_for(lambda: sleeping() == 2)
        finish(deaf)
        wait_for_status(deaf, "cancelled", "failed")
        assert not sleeping()


@pytest.mark.postgresql
@pytest.mark.parametrize("way", ["after a SET", "after a comment", "long", "as bytes", "composed", "many", "copied"])
def test_a_statement_is_found_however_it_is_sent(processes, ledger, way):
    killed = statements.endless_sent.enqueue(way)
    processes.worker("--processes", 1)
    wait_for(sleeping)
    os.kill(ledger.entries()[-1]["pid"], signal.SIGKILL)
    wait_for_status(killed, "failed")
    assert not sleeping()


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_statements_end_without_the_supervisor(processes, number):
    worker = processes.worker("--processes", 1)
    statements.endless_and_deaf.using(timeout="1h" if number == signal.SIGKILL else "1.5s", stop_grace=0).enqueue()
    wait_for(lambda: sleeping() == 2)
    worker.send_signal(number)
    wait_for(lambda: not sleeping(), patience=20)


@pytest.mark.postgresql
@pytest.mark.direct
def test_statements_end_when_the_whole_worker_is_killed(processes):
    worker = processes.worker("--processes", 1)
    statements.endless_and_deaf.enqueue()
    wait_for(lambda: sleeping() == 2)
    worker.signal_all(signal.SIGSTOP)
    worker.signal_all(signal.SIGKILL)
    wait_for(lambda: not sleeping(), patience=20)


@pytest.mark.slow
@pytest.mark.postgresql
def test_the_statements_of_attempts_under_one_limit_do_not_overlap(processes, ledger):
    limited = statements.endless_in_turn.enqueue()
    processes.worker("--processes", 2)
    wait_for_status(limited, "failed")
    assert set(ledger.labels("others")) == {0}
    assert not sleeping()


@pytest.mark.postgresql
def test_other_clients_statements_are_left_alone(processes, ledger):
    """A pooler leaves a connection's `application_name` in place for a client that has none of its own."""
    parameters = connection.get_connection_params()
    with ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(psycopg.connect(**parameters)).execute("SELECT 1")
    processes.worker("--processes", 1)
    deaf = statements.endless_and_deaf.enqueue(quick_ones_first=30)
    wait_for(lambda: sleeping() == 2)

    def sleep():
        with pytest.raises(psycopg.OperationalError), psycopg.connect(**parameters) as other:
            other.execute("SELECT pg_sleep(600)")

    # Enough to take each of a pooler's connections that the runner has used.
    for _ in range(8):
        threading.Thread(target=sleep, daemon=True).start()
    wait_for(lambda: sleeping() == 10)
    os.kill(ledger.entries()[-1]["pid"], signal.SIGKILL)
    wait_for_status(deaf, "failed")
    assert sleeping() == 8
