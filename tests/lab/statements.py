"""Jobs that are inside a statement when they are stopped."""

import signal
import threading
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import connections, transaction
from psycopg.sql import SQL

from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

ENDLESS = {
    "postgresql": "INSERT INTO lab_note (text) SELECT 'too late' FROM pg_sleep(600)",
    "sqlite": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
}


def _run(alias="default"):
    with connections[alias].cursor() as cursor:
        Ledger().write("start", label=alias)
        cursor.execute(ENDLESS[connections[alias].vendor])


def _run_on_a_thread(alias):
    thread = threading.Thread(target=_run, args=[alias])
    thread.start()
    return thread


@job(max_retries=0)
def endless(how):
    """It notes that its `finally` could use the database."""
    try:
        if how == "in a transaction":
            with transaction.atomic():
                _run()
        elif how == "on a thread":
            thread = _run_on_a_thread("other")
            with suppress(BaseException):
                Ledger().wait_at("never")
            thread.join()
        else:
            _run()
    finally:
        Note.objects.create(text=how)


@job(max_retries=0)
async def endless_async(on_main_thread):
    try:
        await sync_to_async(_run, thread_sensitive=on_main_thread)()
    finally:
        await Note.objects.acreate(text=f"async {on_main_thread}")


@job(max_retries=0)
def endless_and_deaf(quick_ones_first=0):
    for _ in range(quick_ones_first):
        Note.objects.exists()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _run_on_a_thread("other")
    _run()


@job(max_retries=0)
def endless_sent(way):
    Ledger().write("start")
    cursor, text = connections["default"].cursor().cursor, ENDLESS["postgresql"]
    if way == "many":
        cursor.executemany(f"{text} WHERE %s", [[True]])
    elif way == "copied":
        with cursor.copy(f"COPY ({text} RETURNING id) TO STDOUT") as rows:
            list(rows)
    else:
        forms = {
            "after a SET": f"SET LOCAL statement_timeout = 0; {text}",
            "after a comment": f"/*+ a hint */ {text}",
            "long": text + " " * 5000,
            "as bytes": text.encode(),
            "composed": SQL(text) + SQL(" "),
        }
        cursor.execute(forms[way])


@job(retry_delay=0, max_retries=2, timeout="1s", stop_grace=0, concurrency_limit=1)
def endless_in_turn():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with connections["default"].cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        Ledger().write("others", label=cursor.fetchone()[0])
    _run()
