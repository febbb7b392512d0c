"""The connections of jobmaster's own threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import IntegrityError, OperationalError, connection, transaction

from jobmaster.models import Job
from jobmaster.process.connections import ThreadConnections
from jobmaster.process.database_errors import cause_of
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True, databases=["default", "other"])]


def ask(sql, *values):
    with connection.cursor() as cursor:
        return cursor.execute(sql, values).fetchone()[0]


def test_a_statement_that_is_given_up_does_not_go_on_waiting_for_its_lock():
    def give_up_thrice():
        with closing(ThreadConnections("a test", patience=0.1)) as own:
            for _ in range(3):
                with pytest.raises(OperationalError), own.guard():
                    Job.objects.count()

    with ThreadPoolExecutor() as pool, transaction.atomic():
        connection.cursor().execute("LOCK TABLE jobmaster_job")
        pool.submit(give_up_thrice).result()
        wait_for(lambda: not ask("SELECT count(*) FROM pg_locks WHERE NOT granted"), patience=10)


@pytest.mark.direct
def test_a_connection_that_the_server_closed_for_being_idle_is_no_trouble():
    def connect():
        own = ThreadConnections("a test")
        with own.guard():
            connection.cursor().execute("SET idle_session_timeout = '600ms'")
            return own, ask("SELECT pg_backend_pid()")

    def go_on():
        with closing(own), own.guard():
            return ask("SELECT pg_backend_pid()")

    with ThreadPoolExecutor(1) as pool:
        own, backend = pool.submit(connect).result()
        wait_for(lambda: not ask("SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend))
        assert pool.submit(go_on).result() != backend


def test_a_cause_leaves_out_the_row_that_the_database_quotes():
    error = IntegrityError('new row violates check constraint "small"\nDETAIL:  Failing row contains (hunter2).')
    assert cause_of(error) == 'new row violates check constraint "small"'
