"""Receivers that write every signal to the ledger."""

import os
import time

from django.conf import settings
from django.dispatch import receiver

from jobmaster import signals
from tests.lab.ledger import Ledger
from tests.lab.models import Note


@receiver([signals.process_started, signals.process_stopping, signals.job_started, signals.job_finished])
def misbehave(**kwargs):
    raise RuntimeError("a receiver's fault")


@receiver(signals.process_started)
def started(**kwargs):
    time.sleep(getattr(settings, "LAB_SECONDS_TO_START", 0))
    os.environ["LAB_PREPARED"] = "yes"
    Ledger().write("process_started")


@receiver(signals.process_stopping)
def stopping(**kwargs):
    time.sleep(getattr(settings, "LAB_SECONDS_TO_STOP", 0))
    Ledger().write("process_stopping")


@receiver(signals.job_started)
def job_started(sender, context, **kwargs):
    Ledger().write("job_started", name=sender.name, prepared=os.environ.get("LAB_PREPARED"))


@receiver(signals.job_finished)
def job_finished(outcome, exception, **kwargs):
    Note.objects.create(text=outcome)
    Ledger().write("job_finished", outcome=outcome, exception=exception and type(exception).__name__)
