"""Jobs that behave, and misbehave, on demand."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import time

import psutil
from django.db import connection, connections, transaction
from django.db.models import Count
from django.utils import timezone, translation

import jobmaster
from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

logger = logging.getLogger(__name__)
_leaked = []


@job
def nothing(*args, **kwargs):
    pass


@job(aliases=["lab.old_echo"])
def echo(value=None):
    return value


@job
def mark(label=None, gate=None, seconds=0):
    """Write its start and end to the ledger. In between, wait at a gate or for a time."""
    ledger = Ledger()
    ledger.write("start", label=label, scheduled_for=jobmaster.current_context().scheduled_for)
    try:
        if gate:
            ledger.wait_at(gate)
        time.sleep(seconds)
    finally:
        ledger.write("end", label=label)
    return label


@job(takes_context=True, retry_delay=0)
def fail(context, times=10**6, message="boom"):
    if context.attempt <= times:
        raise ValueError(message)
    return context.attempt


@job(max_retries=0)
def log_in(user, credentials, api_token=None):
    logger.warning("Logging in with %s and %s", credentials, api_token)
    raise ValueError(f"refused: {credentials!r} {api_token}")


@job(takes_context=True)
def talk(context, lines=1, gate=None):
    for number in range(lines):
        logger.info("line %d", number)
        context.progress(number + 1, lines, f"step {number}")
    if gate:
        Ledger().wait_at(gate)


@job
def write_note(text):
    return Note.objects.create(text=text).pk


@job
def read_notes():
    notes = list(Note.objects.order_by("pk").values_list("text", flat=True))
    Ledger().write("read", notes=notes)
    return notes


@job
async def mark_async(label=None, seconds=0):
    Ledger().write("start", label=label)
    try:
        await asyncio.sleep(seconds)
        return await Note.objects.acount()
    finally:
        Ledger().write("end", label=label)


@job
def big_result(size):
    return "x" * size


@job
def unstorable(kind):
    Ledger().write("start", label=kind)
    return {"object": object(), "nan": float("nan"), "nul": "a\0b", "huge": "x" * 200_000}[kind]


@job(retry_delay=0)
def hang(how):
    """Never returns. Its child process never does either."""
    child = subprocess.Popen(["sleep", "600"])
    Ledger().write("start", label=how, child=child.pid)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() if how == "deaf" else [])
    if how == "in C":
        sum(range(10**15))
    while True:
        try:
            time.sleep(600)
        except BaseException:
            Ledger().write("swallowed")


@job(retry_delay=0)
def die(number=signal.SIGKILL):
    os.kill(os.getpid(), number)


@job
def hold_the_gil(seconds):
    Ledger().write("start", label="gil")
    ctypes.PyDLL(None).sleep(seconds)


@job
def leak(megabytes):
    Note.objects.count()
    _leaked.append(b"x" * (megabytes << 20))
    return [os.getpid(), len(_leaked)]


@job(max_retries=0)
def litter(how):
    Note.objects.count()
    if how == "locale":
        timezone.activate("Asia/Tokyo")
        translation.activate("de")
    elif how == "open transaction":
        _leaked.append(transaction.atomic())
        _leaked[-1].__enter__()
        Note.objects.create(text="never committed")
    elif how == "broken transaction":
        _leaked.append(transaction.atomic())
        _leaked[-1].__enter__()
        connection.cursor().execute("SELECT nonsense")
    elif how == "manual transaction":
        transaction.set_autocommit(False)
    elif how == "closed connection":
        connection.connection.close()
    return os.getpid()


@job
def ask_the_driver_for_its_backend(seconds):
    time.sleep(seconds)
    connection.ensure_connection()
    return connection.connection.execute("SELECT pg_backend_pid()").fetchone()[0]


@job(max_retries=0)
def inspect_surroundings():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()" if connection.vendor == "postgresql" else "SELECT 0")
        (backend,) = cursor.fetchone()
    return {
        "pid": os.getpid(),
        "backend": backend,
        "zone": timezone.get_current_timezone_name(),
        "language": translation.get_language(),
        "autocommit": transaction.get_autocommit() and not connection.in_atomic_block,
        "notes": Note.objects.count(),
    }


@job
def kill_the_host():
    Ledger().write("start", label="host")
    psutil.Process(os.getppid()).parent().kill()
    time.sleep(600)


@job(takes_context=True, allow_failed_dependencies=True)
def summarise(context):
    return dict(context.dependencies.values_list("status").annotate(Count("pk")))


@job
def tell_the_time():
    return timezone.now()


@job
def refuse():
    raise jobmaster.Fail("refused")


@job
def write_slowly(seconds):
    with transaction.atomic():
        Note.objects.create()
        time.sleep(seconds)


@job
def connect_to(alias):
    connections[alias].ensure_connection()


@job
def clean_up_slowly(seconds):
    try:
        Ledger().write("start", label="slow")
        time.sleep(600)
    finally:
        time.sleep(seconds)
        Ledger().write("end", label="slow")
