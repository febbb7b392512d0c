"""A hub on the database "default", and agents whose installation is the database "other"."""

import copy
import threading
import time
from wsgiref.simple_server import WSGIRequestHandler, make_server

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections

from jobmaster.agents.agent import serving
from jobmaster.agents.agent.changes import Request
from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import messages, operations
from jobmaster.models import Agent
from jobmaster.store.agents import registrations
from jobmaster.testing import drain
from tests.lab import jobs
from tests.support.waiting import wait_for

TOKEN = "the-first-token"
SECRET = "hunter2-hunter2"
ECHO, FAIL, NOTHING = jobs.echo.name, jobs.fail.name, jobs.nothing.name
LAB = ["tests.lab.*"]
# The test reaches the agents' jobs through a cluster of its own that lies over theirs.
HUB_SETTINGS = {
    "HUB": {
        "ENABLED": True,
        "TOKENS": {"PRIMARY": TOKEN},
        "HEARTBEAT_INTERVAL": "200ms",
        # So that a busy machine takes no agent offline.
        "OFFLINE_AFTER_MISSED_HEARTBEATS": 300,
    },
    "CLUSTERS": {"default": {}, "remote": {"DATABASE": "other"}},
}


class _Quiet(WSGIRequestHandler):
    def log_message(self, *args):
        pass


class OneThreadServer:
    """Serves one request at a time, with the test's settings as they are at that moment."""

    def __init__(self, application=None, tls=None):
        self._server = make_server("127.0.0.1", 0, application or WSGIHandler(), handler_class=_Quiet)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = hub_url(self.port, "https" if tls else "http")
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def _serve(self):
        self._server.serve_forever(0.02)
        connections.close_all()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()


def hub_url(port, scheme="http"):
    return f"{scheme}://127.0.0.1:{port}/jobmaster/agents/"


def start_agent(processes, url, *, database_port=None, **keys):
    database = copy.deepcopy(settings.DATABASES["other"])
    database["PORT"] = database_port or database["PORT"]
    own = {"DEFAULT_CLUSTER": "remote", "AGENT": {"HUB_URL": url, "NAME": "north", "TOKEN": TOKEN} | keys}
    return processes.start("jobmaster_agent", DATABASES={"default": database}, JOBMASTER=own)


def online(name="north"):
    return wait_for(lambda: next((one for one in Agent.objects.filter(name=name) if one.status == "online"), None))


def says(process, words):
    wait_for(lambda: words in process.output)


def read(agent, operation, payloads=False, **parameters):
    def settled():
        reading = asking.read(agent, operations.READS[operation], parameters, "ann", payloads=payloads)
        return not reading.is_pending and reading

    return wait_for(settled)


def outcome(request):
    request.refresh_from_db()
    return request.outcome_at(registrations.now())


def ended(request):
    wait_for(lambda: outcome(request) != "pending")
    return request


def change(agent, operation, **parameters):
    return ended(asking.change(agent, operation, parameters, "ann"))


def failed_job(definition=jobs.fail, *args, **options):
    job = definition.using(cluster="remote", max_retries=0, **options).enqueue(*args)
    drain(raise_errors=False)
    job.refresh_from_db()
    assert job.status == "failed"
    return job


class Caller:
    """Speaks the protocol by hand, through Django's test client."""

    def __init__(self, client, name="north"):
        self.client, self.name = client, name
        self.headers = {
            "Authorization": f"Bearer {TOKEN}",
            messages.VERSION_HEADER: messages.VERSION,
            messages.SECRET_HEADER: f"{name}-" * 10,
        }

    def post(self, endpoint, message, headers=None):
        headers = self.headers | (headers or {})
        return self.client.post(f"/jobmaster/agents/{endpoint}", message, "application/json", headers=headers)

    def registration(self):
        return {"name": self.name, "version": "1.0", "read_only": False, "shares_payloads": True}

    def register(self):
        response = self.post("register", self.registration())
        assert response.status_code == 200, response.text
        return Agent.objects.get(name=self.name)

    def poll(self, holding=()):
        return self.post("poll", {"holding": list(holding)}).json()["requests"]

    def serve(self, tamper=lambda reply: reply):
        """Answer what the hub has asked, with the agent's own code and this process's settings."""
        for asked in self.poll():
            reply = tamper(serving.reply_to(Request.of(asked, time.monotonic())))
            assert self.post("reply", reply).status_code == 200
