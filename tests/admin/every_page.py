"""Every page that there is, with long names, two clusters and an agent, for tests of how pages look and read."""

import json
from uuid import uuid4

from django.test import Client
from django.utils import timezone

from jobmaster.models import Schedule
from jobmaster.store.cluster import folding, lanes
from jobmaster.store.cluster.clusters import get as get_cluster
from testproject.shop.models import Customer
from tests.admin.pages import ADMIN, populate
from tests.agents.fleet import HUB_SETTINGS, LAB, Caller
from tests.lab import jobs, resuming
from tests.monitoring.states import ago, finished, forced, live_worker, waiting_since
from tests.queries.test_limits import blocked

LONG_NAME = "acme.billing.integrations.accounting.tasks.synchronise_outstanding_invoices_nightly_v2"
LONG_LANE = "outstanding_invoices_of_large_customers_in_europe"
LONG_HOST = "billing-workers-7d9f8b6c5d-x2x4q.eu-central-1.compute.example"
SETTINGS = HUB_SETTINGS | {"AGENT": {"IS_JOB_TYPE_ALLOWED": LAB, "SHARE_PAYLOADS": True}}
_OF_AN_AGENT = ("change", "jobs", "errors", "limits", "schedules", "workers", "logs", "changes", "enqueue")


def empty():
    lists = ("job", "job/errors", "job/limits", "schedule", "worker", "log", "agent")
    return {"dashboard": ADMIN} | {path: f"{ADMIN}{path}/" for path in lists}


def busy(client):
    """Returns the pages' paths by name. `client` is a superuser's. It needs SETTINGS."""
    customer = Customer.objects.create(name="Ann")
    suspended = resuming.waits.enqueue()
    pages = populate() | {"suspended job": f"job/{suspended.pk}/change/", "agents": "agent/"}
    (failed,) = finished()
    forced(failed, name=LONG_NAME, lane=LONG_LANE, error=f"KeyError: '{LONG_NAME}'", started_at=ago(minutes=3))
    running = jobs.talk.using(tags=[f"customer:{customer.pk}"]).enqueue()
    worker = live_worker(hostname=LONG_HOST, lanes={LONG_LANE: 2, "*": 4}, max_processes=4)
    progress = {"done": 40, "total": 150, "message": LONG_LANE}
    forced(running, status="running", claim=uuid4(), started_at=timezone.now(), worker_id=worker.pk, progress=progress)
    waiting_since(ago(hours=2), lane=LONG_LANE)
    lanes.set_paused(get_cluster(), LONG_LANE, True)
    blocked(LONG_NAME, 2)
    long = Schedule.objects.create(name=LONG_NAME, job_name=jobs.echo.name, every="90m", time_zone="America/Lima")
    Schedule.objects.create(name="1", job_name=jobs.echo.name, every="1mo", status="paused")
    folding.fold(get_cluster())
    pages |= {
        "long job": f"job/{failed.pk}/change/",
        "running job": f"job/{running.pk}/change/",
        "signal": f"job/{suspended.pk}/signal/?name=go",
        "long schedule": f"schedule/{long.pk}/change/",
        "long history": f"schedule/{long.pk}/history/",
        "long deletion": f"schedule/{long.pk}/delete/",
        "add cluster": "cluster/add/",
    }

    caller = Caller(Client())
    agent = f"agent/{caller.register().pk}/"
    of_agent = {f"agent's {tab}": f"{agent}{tab}/" for tab in _OF_AN_AGENT}
    of_agent |= {"agent's job": f"{agent}jobs/{failed.pk}/", "agent's schedule": f"{agent}schedules/{long.pk}/"}
    retry = {
        "action": "retry",
        "job": failed.pk,
        "described": json.dumps({str(failed.pk): [jobs.echo.name, LONG_NAME]}),
    }
    client.post(f"{ADMIN}{agent}act/", retry)
    caller.serve()
    for path in of_agent.values():
        client.get(ADMIN + path)
        caller.serve()
    panel = {"panel": f"/admin/shop/customer/{customer.pk}/change/"}
    return panel | {name: ADMIN + path for name, path in (pages | of_agent).items()}
