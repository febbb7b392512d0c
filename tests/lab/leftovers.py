"""Jobs that leave something behind in their process, and jobs that look for it."""

import asyncio
import decimal
import gc
import io
import logging
import logging.config
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from os import chdir

from asgiref.sync import async_to_sync
from django.db import connection
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

logger = logging.getLogger(__name__)
pool = ThreadPoolExecutor(1)
kept = {}
_ENTER_TENANT = "SELECT set_config('lab.tenant', 'acme', false)"


def _sql(text):
    with connection.cursor() as cursor:
        cursor.execute(text)
        return cursor.fetchone() if cursor.description else None


def _pass_on(execute, *arguments):
    return execute(*arguments)


@receiver(connection_created)
def _set_up(connection, **kwargs):
    if "LAB_SETS_UP_SESSIONS" in os.environ:
        connection.execute_wrappers.append(_pass_on)
        if connection.vendor == "postgresql" and os.environ.get("TEST_DATABASE") != "pgbouncer":
            connection.cursor().execute("SET work_mem = '5MB'")


def _on_the_driver():
    connection.ensure_connection()
    connection.connection.execute("SET search_path = nowhere")


def _by_a_function():
    with connection.cursor() as cursor:
        cursor.callproc("lab_enter_tenant")


def _by_copying():
    with connection.cursor().copy(f"COPY ({_ENTER_TENANT}) TO STDOUT") as rows:
        list(rows)


PUT_BACK = {
    "stdout": lambda: setattr(sys, "stdout", io.StringIO()),
    "directory": lambda: chdir("/"),
    "umask": lambda: os.umask(0o777),
    "new variable": lambda: os.environ.update(LAB_TENANT="acme"),
    "lost variable": lambda: os.environ.pop("LAB_FOLDER"),
    "zone": lambda: (os.environ.update(TZ="Asia/Tokyo"), time.tzset()),
    "alarm": lambda: signal.alarm(100),
    "processor timer": lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 100),
    "handler": lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN),
    "logging off": lambda: logging.disable(logging.CRITICAL),
    "logging level": lambda: logging.root.setLevel(logging.CRITICAL),
    "logging handler": lambda: logging.root.addHandler(logging.NullHandler()),
    "socket timeout": lambda: socket.setdefaulttimeout(0.001),
    "decimals": lambda: setattr(decimal.getcontext(), "prec", 2),
    "wrapper": lambda: connection.execute_wrappers.append(lambda *_: 1 / 0),
}
NEED_A_PROCESS = {
    "closed stdout": lambda: sys.stdout.close(),
    "rewrapped stdout": lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.detach())),
    "mask": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]),
    "logging configured": lambda: logging.config.dictConfig({"version": 1, "root": {"handlers": []}}),
}
IN_THE_SESSION = {
    "search path": lambda: _sql("/* why not */ set SEARCH_PATH to nowhere"),
    "after a select": lambda: _sql("SELECT 1; SET search_path = nowhere"),
    "role": lambda: _sql("SET ROLE pg_monitor"),
    "set_config": lambda: _sql("SELECT 1, set_config('lab.tenant', 'acme', false) FROM pg_class LIMIT 1"),
    "temporary table": lambda: _sql("CREATE TEMP TABLE lab_note AS SELECT 1 AS id"),
    "advisory lock": lambda: _sql("SELECT pg_try_advisory_lock(1) FROM pg_class LIMIT 1"),
    "listen": lambda: _sql("LISTEN lab"),
    "driver": _on_the_driver,
    "function": _by_a_function,
    "executemany": lambda: connection.cursor().executemany("SELECT set_config(%s, %s, false)", [("lab.tenant", "a")]),
    "stream": lambda: list(connection.cursor().stream(_ENTER_TENANT)),
    "copy": _by_copying,
}
ELSEWHERE = {
    "pool's session": lambda: pool.submit(_sql, "SET search_path = nowhere").result(),
    "temporary table on SQLite": IN_THE_SESSION["temporary table"],
}


@job(max_retries=0)
def leave(what):
    (PUT_BACK | NEED_A_PROCESS | IN_THE_SESSION | ELSEWHERE)[what]()


@job(max_retries=0)
def look_at_process():
    print("It can print.")
    logger.info("It can log.")
    os.umask(umask := os.umask(0))
    return os.getpid(), {
        "stdout": sys.stdout is sys.__stdout__,
        "directory": os.getcwd(),
        "umask": umask,
        "environment": sorted(name for name in os.environ if name.startswith("LAB_")),
        "zone": time.tzname,
        "timers": [signal.getitimer(timer) for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL)],
        "handler": callable(signal.getsignal(signal.SIGUSR1)),
        "mask": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "handlers": len(logging.root.handlers),
        "socket timeout": socket.getdefaulttimeout(),
        "third": decimal.Decimal(1) / 3,
        "notes": Note.objects.count(),
        "wrappers": connection.execute_wrappers.count(_pass_on),
    }


@job(max_retries=0)
def look_at_session():
    backend, *seen = _sql("""
        SELECT 0 + pg_backend_pid(), current_user, current_setting('search_path'), current_setting('work_mem'),
            current_setting('TimeZone'), coalesce(current_setting('lab.tenant', true), ''),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
            (SELECT count(*) FROM pg_listening_channels())
    """)
    return backend, [*seen, Note.objects.count(), connection.execute_wrappers.count(_pass_on)]


@job(max_retries=0)
def count_on_the_pool():
    return pool.submit(Note.objects.count).result()


@job(max_retries=0)
def import_and_look():
    import tests.lab.sets_up_on_import  # noqa: F401

    handled = [callable(signal.getsignal(number)) for number in (signal.SIGALRM, signal.SIGUSR1)]
    return os.environ["LAB_SET_ON_IMPORT"], sys.getrecursionlimit(), socket.getdefaulttimeout(), *handled


@job(max_retries=0)
def read_variable(name):
    return os.environ.get(name)


@job(max_retries=0, takes_context=True)
def outlived(context, password):
    """Its thread, and its work in the pool, speak up during the next job."""

    def speak(where):
        Ledger().wait_at("next job")
        logger.warning("%s knows %s", where, password)
        context.progress(1, 2, password)
        Ledger().write("spoke")

    threading.Thread(target=speak, args=["A thread"]).start()
    pool.submit(speak, "The pool")


@job(max_retries=0)
def log_from_threads():
    Ledger().open("next job")
    while len(Ledger().entries("spoke")) < 2:
        time.sleep(0.01)
    inner = threading.Thread(target=logger.info, args=["from a thread's thread"])
    outer = threading.Thread(target=lambda: (inner.start(), inner.join()))
    outer.start()
    outer.join()
    pool.submit(logger.info, "from the shared pool").result()
    async_to_sync(asyncio.to_thread)(logger.info, "from asyncio")


@job(max_retries=0, takes_context=True)
def say_what_no_column_holds(context):
    logger.log(sys.maxsize, "loud")
    logging.getLogger("\0" * 300).warning("nameless \0 \ud800")
    logger.handle(logging.makeLogRecord({"levelno": 30.5, "name": "", "msg": "by hand"}))
    context.progress(decimal.Decimal("1e300"), True, range(0))


@job(max_retries=0)
async def use_a_kept_client(text):
    """The client is a pair of streams, which belong to the loop that they were made on."""
    if "streams" not in kept:
        kept["streams"] = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    (_, writer), (reader, _) = kept["streams"]
    asyncio.get_running_loop().call_later(0.01, writer.write, f"{text}\n".encode())
    return (await reader.readline()).decode().strip(), await Note.objects.acount(), os.getpid()


@job(max_retries=0)
async def fetch_with_a_kept_client(url):
    import httpx

    if "client" not in kept:
        kept["client"] = httpx.AsyncClient(trust_env=False)
    return (await kept["client"].get(url)).text


@job(max_retries=0, stop_grace="200ms")
async def leave_a_task(is_stubborn=False, password="none"):
    async def linger():
        while True:
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                logger.info("cancelled")
                if not is_stubborn:
                    raise

    async def fail():
        raise ValueError(password)

    kept["tasks"] = [asyncio.create_task(linger()), asyncio.create_task(fail())]
    await asyncio.sleep(0)
    return os.getpid()


@job(max_retries=0)
async def count_tasks():
    kept.pop("tasks", None)
    gc.collect()
    return sum("linger" in repr(task) for task in asyncio.all_tasks()), os.getpid()


@job(max_retries=0)
async def exit_from_a_coroutine():
    sys.exit(3)


@job(max_retries=0)
def run_loops_of_its_own():
    return [asyncio.run(asyncio.sleep(0, "slept")), async_to_sync(Note.objects.acount)()]
