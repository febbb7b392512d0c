import json
import logging
import os
import signal
import time
from contextlib import contextmanager

import jobmaster
from jobmaster import job, schedule

# "web" and "worker" are two versions of the project before the upgrade. Afterwards there is one.
VERSION = os.environ["UPGRADE_VERSION"]
logger = logging.getLogger("project")
logger.setLevel(logging.INFO)


@contextmanager
def noted():
    """Writes the start and the end of an attempt to a file outside jobmaster."""

    def note(event):
        with open(os.environ["UPGRADE_LEDGER"], "ab", buffering=0) as ledger:
            ledger.write(json.dumps([event, str(jobmaster.current_context().job_id)]).encode() + b"\n")

    note("start")
    try:
        yield
    finally:
        note("end")


@schedule(name="in code", cron="0 3 * * *", time_zone="Asia/Tokyo", misfire="catch_up", metadata={"label": "in code"})
@schedule(name="paused in code", cron="30 7 * * mon-fri", time_zone="Europe/Berlin", kwargs={"of": "mail"})
@job(name="echo", aliases=["old_echo"])
def echo(*args, **kwargs):
    with noted():
        return {"args": args, "kwargs": kwargs}


@job(name="linger", timeout="10m", retry_delay="100ms")
def linger():
    """Never ends before the upgrade. Afterwards it lasts long enough to meet a job that a limit should hold back."""
    with noted():
        time.sleep(0.15 if VERSION == "upgraded" else 600)


@job(name="chatter", takes_context=True)
def chatter(context, password):
    with noted():
        logger.info("Grüße, 世界")
        logger.warning("It's\n<b>two</b> lines; 100%")
        context.progress(3, 4, "nearly there")


@job(name="stumble", takes_context=True, retry_delay="1h")
def stumble(context):
    with noted():
        logger.info("attempt %s", context.attempt)
        if context.attempt == 1:
            raise ValueError("not at the first attempt")


@job(name="alert")
def alert(job_id):
    with noted():
        return job_id


@job(name="misbehave", max_retries=0)
def misbehave(how):
    with noted():
        if how == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "snooze" and VERSION != "upgraded":
            raise jobmaster.Snooze("1h")
        if how == "raise":
            raise RuntimeError("it is broken")


@job(name="summarise", takes_context=True)
def summarise(context):
    with noted():
        return sorted(parent.status for parent in context.dependencies)


@job(name="reindex", unique_key="product:{product}")
def reindex(product):
    with noted():
        return product


def resize_anything(picture, **options): ...


def resize_plainly(picture): ...


def resize_to_width(picture, width=0):
    with noted():
        return width


resize = job(name="resize", concurrency_limit=1)(
    {"web": resize_anything, "worker": resize_plainly, "upgraded": resize_to_width}[VERSION]
)
