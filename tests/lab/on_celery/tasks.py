import os
import signal
import sys
import threading
import time

from celery import Task, group, shared_task, signals
from celery.exceptions import Reject, SoftTimeLimitExceeded
from django.db import connection, transaction

from tests.lab.ledger import Ledger


def note(event, **details):
    Ledger().write(event, **details)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def runs_of(label):
    note("start", label=label)
    return Ledger().labels().count(label)


@shared_task
def add(x, y):
    return x + y


@shared_task
def total(numbers):
    note("total", label=numbers)
    return sum(numbers)


@shared_task
def echo(*args, **kwargs):
    note("echo", label=repr((args, kwargs)))
    return args[0] if args else None


@shared_task(ignore_result=True)
def length(value):
    note("length", label=len(value))


@shared_task
def fail(*args):
    raise ValueError("as planned")


@shared_task(throws=(KeyError,))
def fail_as_expected():
    raise KeyError("as planned")


@shared_task
def log_in(user, password):
    raise PermissionError(f"{user} cannot use {password}")


@shared_task
def on_error(request, error, traceback):
    note("errback", label=type(error).__name__, task_id=request.id)


@shared_task
def on_error_fail(request, error, traceback):
    note("errback", label=type(error).__name__)
    connection.cursor().execute("no such statement")


class Audited(Task):
    def __call__(self, *args, **kwargs):
        note("audit", label="call")
        return super().__call__(*args, **kwargs)

    def on_retry(self, *args):
        note("audit", label="retry")

    def on_success(self, *args):
        note("audit", label="success")

    def on_failure(self, error, *args):
        note("audit", label=type(error).__name__)


@shared_task(base=Audited, bind=True, autoretry_for=(OSError,), max_retries=2, default_retry_delay=0)
def flaky(self, failures):
    if self.request.retries < failures:
        raise OSError("not yet")
    return self.request.retries


@shared_task(bind=True)
def count_down(self, number, countdown=0, **options):
    with transaction.atomic():
        if number:
            raise self.retry(args=[number - 1], countdown=countdown, **options)
    return self.request.retries


@shared_task(bind=True)
def fan_out(self, count):
    with transaction.atomic():
        return self.replace(group(add.s(number, number) for number in range(count)) | total.s())


@shared_task(bind=True)
def describe(self):
    request = self.request
    return {"id": request.id, "headers": request.headers, "delivery": request.delivery_info}


@shared_task(bind=True)
def wait_at(self, gate):
    self.update_state(state="WAITING", meta={"gate": gate})
    runs_of(gate)
    Ledger().wait_at(gate)
    return 1


@shared_task
def crash(label):
    runs_of(label)
    die()


@shared_task
def leave():
    sys.exit(3)


@shared_task(acks_late=True)
def crash_late(label):
    runs_of(label)
    die()


@shared_task(bind=True, acks_late=True, reject_on_worker_lost=True)
def crash_once(self, label):
    return die() if runs_of(label) == 1 else self.request.delivery_info["redelivered"]


@shared_task(acks_late=True)
def wait_late(gate):
    runs_of(gate)
    Ledger().wait_at(gate)
    return 1


@shared_task(bind=True, acks_late=True)
def reject(self, requeue):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not now", requeue=requeue)
    return "accepted"


class DiesOnSuccess(Task):
    """Celery calls this just after it has stored the result."""

    def on_success(self, value, task_id, args, kwargs):
        if runs_of(task_id) == 1:
            die()


@shared_task(base=DiesOnSuccess)
def return_and_die(value):
    return value


@shared_task(base=DiesOnSuccess, acks_late=True, reject_on_worker_lost=True)
def return_die_and_repeat(value):
    return value


def die_afterwards(context, call_next):
    call_next()
    die()


@shared_task(bind=True, jobmaster={"middleware": [die_afterwards]})
def replace_and_die(self, numbers):
    return self.replace(total.s(numbers))


class RevokedOnRetry(Task):
    def on_retry(self, error, task_id, *args):
        self.AsyncResult(task_id).revoke()


@shared_task(base=RevokedOnRetry, bind=True)
def revoked_on_retry(self):
    if runs_of("revoked") == 1:
        raise self.retry(countdown=0)


@shared_task
def lose_connection():
    """As when the database has restarted while it was busy with something else."""
    connection.ensure_connection()
    connection.connection.close()
    return 1


@shared_task(base=Audited, time_limit=1)
def overrun():
    time.sleep(600)


@shared_task(soft_time_limit=0.1)
def tidy_up_in_time():
    try:
        time.sleep(600)
    except SoftTimeLimitExceeded:
        return "tidied"


@shared_task(soft_time_limit=0.3)
def overrun_in_a_query():
    connection.cursor().execute("SELECT pg_sleep(5)")


@shared_task(rate_limit="30/m", time_limit=90)
def limited():
    pass


@shared_task(jobmaster={"unique_key": "{order_id}", "tags": ["order:{order_id}"]})
def refresh(order_id):
    return order_id


@shared_task(bind=True, acks_late=True, jobmaster={"shared": True})
def on_a_thread(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    raise LookupError(threading.current_thread() is threading.main_thread())


@shared_task(jobmaster={"secret_args": ["card"]})
def charge(amount, card):
    raise ValueError(f"{card} cannot pay {amount}")


def _listen(name):
    getattr(signals, name).connect(lambda **kwargs: note("signal", label=name), weak=False)


if os.environ.get("LAB_SIGNALS"):
    for _name in os.environ["LAB_SIGNALS"].split():
        _listen(_name)
