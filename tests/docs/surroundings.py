"""The project in which the manual's examples stand: the names that they use without defining them."""

import contextlib
import inspect
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock
from uuid import UUID

import httpx
from django.conf import settings as django_settings
from django.contrib.admin import AdminSite
from django.core import mail
from django.urls import include, path
from django.utils import timezone

import jobmaster
from jobmaster import JobContext, job
from jobmaster.models import Job, Schedule

IMPORTS = (inspect, httpx, jobmaster, timezone, mail, timedelta, UUID, include, job, JobContext, Job, Schedule)


def everywhere():
    """Imports that any reader would add, and the lists that settings and URLs add to."""
    imported = {thing.__name__.rpartition(".")[2]: thing for thing in IMPORTS}
    return imported | {
        "path": path,
        "INSTALLED_APPS": list(django_settings.INSTALLED_APPS),
        "urlpatterns": [],
        "env": lambda name: "x" * 32,
    }


def a_job(name, function=lambda **kwargs: None):
    return job(name=name)(function)


def readme():
    return {"order": SimpleNamespace(pk=1)}


def jobs():
    report = a_job("build_report", lambda number: "A report")
    # The worker that would run it meanwhile.
    finished = Job.objects.create(name=report.name, status="succeeded", result="A report")
    waited_for = SimpleNamespace(enqueue=lambda number: finished)
    return {"pks": [1, 2], "rows": ["a", "b"], "total": 2, "build_report": waited_for}


def limits():
    return {"product": SimpleNamespace(pk=1), "accounts": [1, 2], "charge": a_job("debit", lambda account: None)}


def schedules():
    a_job("billing.jobs.renew")
    return {"signed_up": timezone.now() - timedelta(days=3)}


def sharing():
    webhook = SimpleNamespace(url="http://127.0.0.1/", body={})
    return {
        "Webhook": SimpleNamespace(objects=SimpleNamespace(aget=AsyncMock(return_value=webhook))),
        "timer": contextlib.nullcontext,
    }


def testing():
    send_receipt = a_job("send_receipt", lambda order_id: mail.send_mail("Receipt", "", None, ["to@example.com"]))
    tries = []

    def charge(order_id):
        tries.append(order_id)
        if len(tries) == 1:
            raise ConnectionError

    def place_order():
        send_receipt.enqueue(7)
        return SimpleNamespace(pk=7)

    return {
        "send_receipt": send_receipt,
        "place_order": place_order,
        "charge": a_job("charge", charge),
        "last_month": timezone.now() - timedelta(days=30),
    }


def clusters():
    return {"job_id": a_job("anything").enqueue().pk}


def admin():
    return {"my_site": AdminSite(name="mine")}
