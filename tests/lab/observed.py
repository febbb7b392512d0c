"""Jobs that give Sentry, OpenTelemetry and log handlers something to tell, and a view that enqueues."""

import asyncio
import logging
import os
import threading
import time
import warnings
from urllib.parse import urlencode

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import RequestFactory
from django.urls import path

from jobmaster import current_context, job
from tests.lab.models import Note

logger = logging.getLogger(__name__)


class Refused(Exception):
    def __init__(self, url):
        super().__init__()
        self.url = url

    def __str__(self):
        return f"401 for {self.url}"


@job(max_retries=1, retry_delay=0)
def charge(customer, password, author_id=1234):
    import sentry_sdk
    from opentelemetry import trace

    sentry_sdk.set_user({"id": f"user-{customer}"})
    sentry_sdk.set_tag(f"tag-{customer}", password)
    sentry_sdk.set_context("login", {"type": password})
    sentry_sdk.add_breadcrumb(message=f"crumb-{customer} {password}")
    url = f"/charge?{urlencode({'p': password})}"
    logger.warning("Charging %s with %s", customer, password, extra={"url": url})
    Note.objects.filter(text=password).exists()
    with (
        sentry_sdk.start_span(name=f"POST {url}"),
        trace.get_tracer("lab").start_as_current_span(f"POST {url}", attributes={"url.full": url}),
    ):
        raise Refused(url)


@job(max_retries=0, secret_args=["card", "cvc"])
def pay(card, cvc):
    form = {"number": card}
    raise ValueError(f"declined: {form}")


@job(max_retries=0, timeout="1s", stop_grace="5s")
def overrun(password):
    time.sleep(60)


@job(max_retries=0)
def crash(password):
    os._exit(7)


@job(max_retries=0)
def hang(password):
    time.sleep(60)


@job
def parent():
    child.enqueue()


@job
async def child():
    await Note.objects.aexists()
    return current_context().metadata


@job(max_retries=0)
def enqueue_then_fail():
    accept.enqueue(password=os.environ["LAB_PASSWORD"])
    accept.enqueue(password=os.environ["LAB_PASSWORD"], unstorable=object())


@job
def accept(*args, **kwargs):
    pass


@job(max_retries=0)
async def log_and_raise(password=None):
    await asyncio.sleep(0)
    try:
        raise OSError(f"logged too: {password}")
    except OSError:
        logger.exception("Giving up")
        raise


_THE_SAME = RuntimeError("the same object")


@job(max_retries=0)
def raise_the_same():
    raise _THE_SAME


@job(max_retries=0)
def chatter(password="", fails=False):
    logger.warning("A line of the job's")
    logger.warning("Its own label", extra={"attempt": "mine"})
    warnings.warn("A warning of the job's", stacklevel=1)
    thread = threading.Thread(target=lambda: {}[password])
    thread.start()
    thread.join()
    if fails:
        raise ValueError(f"refused {password}")


@job
def use_structlog(password):
    import structlog

    try:
        raise ValueError(f"refused {password}")
    except ValueError:
        structlog.get_logger("shop").exception("Structured", sent={"p": password})


def _sign(password):
    import sentry_sdk

    sentry_sdk.set_user({"id": str(current_context().job_id)})
    sentry_sdk.add_breadcrumb(message=f"{current_context().job_id} {password}")


@job(shared=True, max_retries=1, retry_delay=0)
async def shared_coroutine(password):
    _sign(password)
    await asyncio.sleep(0.1)
    raise ValueError(password)


@job(shared=True, max_retries=1, retry_delay=0)
def shared_thread(password):
    _sign(password)
    time.sleep(0.1)
    raise ValueError(password)


def view(request):
    from opentelemetry import trace

    with trace.get_tracer("lab").start_as_current_span("view"):
        return HttpResponse(str(parent.enqueue().pk))


urlpatterns = [path("order/", view)]


def visit():
    """Through WSGI, where Sentry begins a request's trace."""
    response = get_wsgi_application()(RequestFactory(SERVER_NAME="localhost").get("/order/").environ, lambda *_: None)
    assert list(response)
    response.close()
