"""Agents and hubs that come and go."""

import ctypes
import signal
import socket
import sys
from datetime import timedelta

import psutil
import pytest
from django.core.management import CommandError, call_command

from jobmaster.models import Agent, Job
from jobmaster.store.db.transactions import table
from tests.agents.fleet import ECHO, LAB, change, hub_url, online, outcome, read, says, start_agent
from tests.lab import jobs
from tests.support.processes import Process
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_online_then_unknown_then_shutdown_then_forgotten(dial, configure, admin_client):
    configure(HUB={"OFFLINE_AFTER_MISSED_HEARTBEATS": 3, "FORGET_AFTER": "1h"})
    process = dial()
    agent = online()
    says(process, "The heartbeat is 0.2 s")
    wait_for(lambda: Agent.objects.get().report)
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: Agent.objects.get().status == "unknown")
    agent.refresh_from_db()
    assert agent.online_until - agent.last_heard_at == timedelta(milliseconds=600)
    assert agent.report["clusters"] == [{"name": "remote", "mode": "active"}]
    process.send_signal(signal.SIGCONT)
    assert online().pk == agent.pk

    # Forgotten while it lives, it comes back.
    Agent.objects.all().delete()
    assert online().pk != agent.pk

    assert process.stop() == 0
    agent = Agent.objects.get()
    assert (agent.status, agent.forget_at - agent.last_heard_at) == ("shutdown", timedelta(hours=1))
    assert "shutdown" in admin_client.get("/admin/jobmaster/agent/").text
    table(Agent, "default").update(forget_at=agent.last_heard_at)
    assert "No agent has dialled in" in admin_client.get("/admin/jobmaster/agent/").text
    assert not Agent.objects.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="signals one thread by its Linux id")
def test_a_signal_that_lands_on_another_thread_still_ends_the_agent(dial):
    process = dial()
    online()
    others = [thread.id for thread in psutil.Process(process.pid).threads() if thread.id != process.pid]
    ctypes.CDLL(None).tgkill(process.pid, others[0], signal.SIGTERM)
    assert process.finish() == 0


@pytest.mark.slow
def test_a_live_name_is_refused_and_is_free_once_its_holder_has_crashed(dial, configure):
    first = dial()
    agent = online()
    second = dial(READ_ONLY=True)
    says(second, "409: Another agent is online as 'north'")
    assert Agent.objects.get().secret_hash == agent.secret_hash
    configure(HUB={"OFFLINE_AFTER_MISSED_HEARTBEATS": 3})
    wait_for(lambda: (now := Agent.objects.get()).online_until - now.last_heard_at < timedelta(seconds=1))
    first.kill()
    says(second, "Registered as north")
    assert Agent.objects.get().read_only


@pytest.mark.slow
def test_an_agent_outlasts_its_hub_under_wsgi_and_then_asgi(processes, tmp_path):
    port = free_port()
    process = start_agent(processes, hub_url(port), IS_JOB_TYPE_ALLOWED=LAB)
    wsgi = processes.start("runserver", f"127.0.0.1:{port}", "--noreload", "--nothreading")
    agent = online()
    assert outcome(change(agent, "enqueue", job_name=ECHO)) == "done"
    wsgi.kill()
    wsgi.wait()
    processes.burst("--cluster", "remote")
    assert Job.objects.in_cluster("remote").get().status == "succeeded"
    says(process, "Cannot work with the hub")

    application = ["--factory", "django.core.asgi:get_asgi_application", "--lifespan=off", f"--port={port}"]
    command = [sys.executable, "-m", "uvicorn", "--host=127.0.0.1", *application]
    with Process(command, processes.environment(), tmp_path / "asgi.log") as asgi:
        try:
            says(asgi, "agents/poll")
            assert outcome(change(agent, "enqueue", job_name=jobs.nothing.name)) == "done"
            assert len(read(agent, "list_jobs").data["jobs"]) == 2
            assert process.stop() == 0
        finally:
            asgi.kill()
    assert Agent.objects.get(pk=agent.pk).status == "shutdown"


def test_the_command_names_what_it_lacks(configure, monkeypatch):
    with pytest.raises(CommandError, match="HUB_URL"):
        call_command("jobmaster_agent")
    configure(AGENT={"HUB_URL": hub_url(free_port())})
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(CommandError, match=r"django-jobmaster\[agent\]"):
        call_command("jobmaster_agent")


def test_the_urls_need_neither_httpx_nor_the_admin_nor_auth(processes):
    heavy = {"httpx", "django.contrib.auth", "jobmaster.admin"}
    code = f"import sys, jobmaster.urls; print(sorted({heavy} & set(sys.modules)))"
    bare = {"INSTALLED_APPS": ["jobmaster"], "MIDDLEWARE": [], "ROOT_URLCONF": "jobmaster.urls"}
    assert processes.run("shell", "-v0", "-c", code, **bare).output.strip() == "[]"
