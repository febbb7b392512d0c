"""A step's function has run, or its job has come to a wait, and the database does not take the record at once."""

import sqlite3
import threading
from contextlib import closing

import pytest
from django.db import OperationalError, connection, connections, transaction

from jobmaster import get_job
from jobmaster.store.db import outages
from jobmaster.store.db.dialects import postgresql, steps
from jobmaster.testing import drain

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def on_postgresql():
    if connection.vendor != "postgresql":
        pytest.skip("It needs a server.")


def hang_up():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


def test_a_value_outlives_a_connection_that_died_while_its_step_ran(on_postgresql, start):
    def charge():
        with pytest.raises(OperationalError):
            hang_up()
        return "charged"

    start(lambda context: context.step("charge", charge), max_retries=0)
    assert drain()[0].result == "charged"


def test_a_lost_reply_to_a_steps_write_is_no_lost_claim(on_postgresql, start, monkeypatch):
    def write_and_lose_the_reply(*args, **kwargs):
        monkeypatch.undo()
        steps.write(*args, **kwargs)
        hang_up()

    monkeypatch.setattr(steps, "write", write_and_lose_the_reply)
    start(lambda context: context.step("charge", str, "charged"), max_retries=0)
    assert drain()[0].result == "charged"


def test_a_wait_outlasts_the_lock_of_a_slow_signaller(on_postgresql, start, monkeypatch):
    monkeypatch.setattr(postgresql, "_OWN_TRANSACTION", postgresql._OWN_TRANSACTION.replace("'5s'", "'20ms'"))
    has_sent, may_commit = threading.Event(), threading.Event()
    monkeypatch.setattr(outages, "_pause", may_commit.set)

    def send(job_id):
        with closing(connections["default"]), transaction.atomic():
            get_job(job_id).signal("go", "slowly")
            has_sent.set()
            may_commit.wait(10)

    @start(max_retries=0)
    def flow(context):
        (sender := threading.Thread(target=send, args=[context.job_id])).start()
        has_sent.wait(10)
        try:
            return context.receive("go")
        finally:
            may_commit.set()
            sender.join()

    assert drain()[0].result == "slowly"


def test_a_value_outlasts_another_writer_on_sqlite(start, monkeypatch):
    if connection.vendor != "sqlite":
        pytest.skip("Only there does one writer keep out the rest.")
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other, closing(connections["default"]):
        monkeypatch.setattr(outages, "_pause", other.commit)

        def charge():
            connection.connection.execute("PRAGMA busy_timeout = 10")
            other.execute("BEGIN IMMEDIATE")
            return "charged"

        start(lambda context: context.step("charge", charge), max_retries=0)
        assert drain()[0].result == "charged"
