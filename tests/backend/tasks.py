"""Tasks that know nothing of jobmaster. In the tests' own process they are imported before TASKS is set."""

import asyncio
import os
import signal
import time

from django.core.mail import send_mail
from django.dispatch import receiver

from tests.backend.framework import api, signals
from tests.lab.ledger import Ledger
from tests.lab.models import Note

task = api.task


class Refused(Exception):
    class Politely(Exception):
        pass


@task(priority=2)
def email_users(emails, subject, message):
    return send_mail(subject=subject, message=message, from_email=None, recipient_list=emails)


@task
def echo(value=None):
    return value


@task(takes_context=True)
def describe(context, fail_times=0):
    if context.attempt <= fail_times:
        raise ValueError(f"attempt {context.attempt}")
    result = context.task_result
    own = result.task
    return [result.id, result.status, context.attempt, len(result.errors), own.priority, own.queue_name, own.backend]


@task(takes_context=True)
async def count_notes(context, seconds=0):
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        Ledger().write("cancelled")
        raise
    return [context.attempt, await Note.objects.acount()]


@task(takes_context=True)
def log_in(context, user, password):
    raise Refused(f"{user} with {password}")


@task
def evaluate(source):
    """The test gives the body."""
    scope = dict(globals())
    exec(source, scope)
    return scope.get("value")


@task
def wait(gate):
    Ledger().wait_at(gate)


@task
def sleep():
    time.sleep(600)


@task
def die():
    os.kill(os.getpid(), signal.SIGKILL)


@receiver([signals.task_started, signals.task_finished])
def write_to_ledger(sender, task_result, **kwargs):
    if "LAB_FOLDER" in os.environ:
        Ledger().write("signal", label=[task_result.task.name, task_result.status])
