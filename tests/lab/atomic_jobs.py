"""Atomic jobs. They would keep the cluster `default` from migrating, so only the tests that want them import this."""

import logging
import os
import signal
import time
from contextlib import suppress

from django.db import transaction

import jobmaster
from jobmaster import job
from tests.lab.ledger import Ledger
from tests.lab.models import Note

logger = logging.getLogger(__name__)


def _write(text="", gate=None, after_commit=None, dies=False, swallows=False, seconds=0):
    """Writes a note, and waits at a gate before its commit, or at the gate `after_commit`."""
    ledger, context = Ledger(), jobmaster.current_context()
    Note.objects.create(text=text)
    logger.warning("before")
    context.progress(1, 2)
    ledger.write("start", label=text)
    if dies and context.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with suppress(*[BaseException] * swallows):
        time.sleep(seconds)
        if gate:
            ledger.wait_at(gate)
    logger.warning("last")
    context.progress(2, 2)

    def callback():
        ledger.write("committed", label=text)
        if after_commit:
            ledger.wait_at(after_commit)
        logger.warning("after")
        ledger.write("end", label=text)

    transaction.on_commit(callback)
    return text


@job(atomic=True, retry_delay=0)
def alone(*args, **kwargs):
    return _write(*args, **kwargs)


@job(atomic=True, retry_delay=0, shared=True)
def on_a_thread(*args, **kwargs):
    return _write(*args, **kwargs)


@job(atomic=True, retry_delay=0)
def quietly(text):
    Note.objects.create(text=text)
