"""Reads and changes through real agents: the rules of both sides, the limits, and lost messages."""

import json
import signal
import socket
from datetime import date

import pytest
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from jobmaster import Priority
from jobmaster.agents.hub import asking
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.models import Agent, AgentRequest, AppliedChange, Job, Log, Problem, Schedule
from jobmaster.store.agents import registrations
from jobmaster.store.db.transactions import atomic, table
from jobmaster.values import payload
from tests.agents.fleet import (
    ECHO,
    FAIL,
    LAB,
    NOTHING,
    SECRET,
    OneThreadServer,
    change,
    ended,
    failed_job,
    hub_url,
    online,
    outcome,
    read,
    says,
    start_agent,
)
from tests.lab import jobs
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

remote_jobs = Job.objects.using("other")


def nightly(job_name=NOTHING, **fields):
    return Schedule.objects.create(name="nightly", cluster="remote", job_name=job_name, cron="0 0 1 1 *", **fields)


def test_every_change_is_made_and_says_who_asked(dial):
    dial(IS_JOB_TYPE_ALLOWED=LAB)
    job, schedule = failed_job(), nightly()
    agent = online()
    for operation, row, name, status in [
        ("retry", job, FAIL, "queued"),
        ("cancel", job, FAIL, "cancelled"),
        ("pause", schedule, NOTHING, "paused"),
        ("resume", schedule, NOTHING, "active"),
        ("trigger", schedule, NOTHING, "active"),
    ]:
        assert outcome(change(agent, operation, id=str(row.pk), job_name=name)) == "done"
        row.refresh_from_db()
        assert row.status == status
        assert Log.objects.using("other").filter(message__startswith=f"ann, at the hub, asked to {operation} ").exists()
    assert schedule.jobs.count() == 1

    call = {"args": payload.dumps([date(2030, 1, 2)]), "run_after": 3600, "lane": "mail", "priority": "high"}
    asked = change(agent, "enqueue", job_name=ECHO, **call)
    made = remote_jobs.get(pk=json.loads(asked.answer)["job"])
    assert (made.args, made.status, made.lane, made.priority) == ([date(2030, 1, 2)], "held", "mail", Priority.HIGH)
    assert asked.parameters == ""
    refused = change(agent, "retry", id=str(made.pk), job_name=ECHO)
    assert outcome(refused) == "refused"
    assert "is held. Only a failed" in refused.reason
    assert not Job.objects.using("default").exists()


def everything_read(agent, job, schedule, payloads):
    readings = [read(agent, name, payloads) for name in ("overview", "health", "list_jobs", "list_schedules")]
    readings += [read(agent, "show_job", payloads, id=str(job.pk))]
    readings += [read(agent, "show_schedule", payloads, id=str(schedule.pk))]
    assert [one.problem for one in readings] == [""] * 6
    return json.dumps([one.data for one in readings])


@pytest.mark.slow
def test_payloads_leave_only_if_the_agent_shares_and_the_user_may_see(dial, hub, processes):
    with Proxy(hub.port) as wire:
        leaked = wire.drop_reply_to(b"private")
        start_agent(processes, hub_url(wire.port))
        dial(NAME="open", SHARE_PAYLOADS=True)
        job = failed_job(jobs.log_in, "private-user", {"password": SECRET, "at": "private"}, metadata={"a": "private"})
        schedule = nightly(ECHO, args=["private-argument"])
        table(Schedule, "other").update(quarantine="private-cause")
        Problem.objects.using("other").create(
            cluster="remote", duty="x", message="private-duty", seen_at=registrations.now()
        )
        assert "private" not in everything_read(online(), job, schedule, payloads=True)
        assert not leaked.is_set()
    assert "private" not in everything_read(online("open"), job, schedule, payloads=False)
    shared = everything_read(online("open"), job, schedule, payloads=True)
    for expected in ("private-user", "private-argument", "private-cause", "private-duty", "Traceback", "Logging in"):
        assert expected in shared
    assert SECRET not in shared


@pytest.mark.slow
def test_each_sides_rules_alone_and_together(dial, configure):
    dial(NAME="default")
    dial(NAME="read-only", IS_JOB_TYPE_ALLOWED=LAB, READ_ONLY=True)
    narrow_process = dial(NAME="narrow", IS_JOB_TYPE_ALLOWED=[ECHO, NOTHING])
    job, schedule = failed_job(), nightly(FAIL)
    targets = {"retry": job, "cancel": job, "pause": schedule, "resume": schedule, "trigger": schedule}
    changes = {name: {"id": str(row.pk)} for name, row in targets.items()} | {"enqueue": {}}
    for name, rule in {
        "default": "IS_JOB_TYPE_ALLOWED",
        "narrow": "IS_JOB_TYPE_ALLOWED",
        "read-only": "READ_ONLY",
    }.items():
        agent = online(name)
        for asked in [asking.change(agent, op, given | {"job_name": FAIL}, "ann") for op, given in changes.items()]:
            assert (outcome(ended(asked)), asked.code) == ("refused", 403)
            assert rule in asked.reason
    says(narrow_process, "Refused enqueue, asked for by ann at the hub")
    narrow = online("narrow")
    assert [one["name"] for one in read(narrow, "list_job_types").data["job_types"]] == [ECHO, NOTHING]

    configure(HUB={"IS_JOB_TYPE_ALLOWED": [ECHO, FAIL]})
    with pytest.raises(Refusal, match="The hub's IS_JOB_TYPE_ALLOWED"):
        change(narrow, "enqueue", job_name=NOTHING)
    assert outcome(change(narrow, "enqueue", job_name=FAIL)) == "refused"
    assert outcome(change(narrow, "enqueue", job_name=ECHO)) == "done"

    configure(HUB={"READ_ONLY": True})
    for agent in (narrow, online("read-only")):
        with pytest.raises(Refusal, match="The hub is READ_ONLY"):
            change(agent, "enqueue", job_name=ECHO)
        assert read(agent, "list_jobs").data
    assert sorted(remote_jobs.values_list("name", "status")) == [(ECHO, "queued"), (FAIL, "failed")]
    assert Schedule.objects.using("other").get().status == "active"


def test_a_page_over_the_limit_gets_413_and_the_next_works(dial, configure):
    configure(HUB={"MAX_MESSAGE_BYTES": 4096})
    process = dial()
    ids = jobs.nothing.using(cluster="remote").enqueue_many([()] * 20)
    agent = online()
    problem = read(agent, "list_jobs", take=20).problem
    assert "413" in problem
    assert "lower take" in problem
    seen, cursor = [], ""
    while cursor is not None:
        page = read(agent, "list_jobs", take=5, cursor=cursor).data
        seen, cursor = seen + [job["id"] for job in page["jobs"]], page["cursor"]
    assert seen == [str(pk) for pk in reversed(ids)]
    assert "Cannot" not in process.output


def test_a_request_that_timed_out_is_not_carried_out_later(dial, configure):
    process = dial(IS_JOB_TYPE_ALLOWED=LAB)
    agent = online()
    process.send_signal(signal.SIGSTOP)
    configure(HUB={"OPERATION_TIMEOUT": "500ms"})
    # A poll that was under way may yet take it.
    assert outcome(change(agent, "enqueue", job_name=ECHO)) in ("timed_out", "unknown")
    assert outcome(change(agent, "enqueue", job_name=ECHO)) == "timed_out"
    configure(HUB={"OPERATION_TIMEOUT": "30s"})
    process.send_signal(signal.SIGCONT)
    assert outcome(change(agent, "enqueue", job_name=NOTHING)) == "done"
    assert [job.name for job in remote_jobs.all()] == [NOTHING]


@pytest.mark.slow
def test_a_change_that_is_held_up_past_its_time_is_taken_back(dial, configure):
    dial(IS_JOB_TYPE_ALLOWED=LAB)
    job = failed_job()
    agent = online()
    configure(HUB={"OPERATION_TIMEOUT": "2s"})
    with atomic("other"):
        remote_jobs.select_for_update().get()
        asked = change(agent, "retry", id=str(job.pk), job_name=FAIL)
        assert outcome(asked) == "unknown"
    wait_for(lambda: outcome(asked) == "timed_out")
    assert remote_jobs.get().status == "failed"
    assert not AppliedChange.objects.using("other").exists()


def test_an_enqueue_whose_reply_is_lost_is_sent_again_and_makes_one_job(processes):
    lost = []

    def lossy(environ, start_response):
        if environ["PATH_INFO"].endswith("reply") and len(lost) < 2:
            lost.append(json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))))
            start_response("502 Bad Gateway", [])
            return []
        return WSGIHandler()(environ, start_response)

    with OneThreadServer(lossy) as hub:
        start_agent(processes, hub.url, IS_JOB_TYPE_ALLOWED=LAB)
        asked = change(online(), "enqueue", job_name=ECHO)
    answer = {"job": str(remote_jobs.get().pk), "effect": "enqueued"}
    assert [reply["answer"] for reply in lost] == [answer, answer]
    assert (outcome(asked), json.loads(asked.answer)) == ("done", answer)


@pytest.mark.slow
@pytest.mark.postgresql
def test_an_agent_survives_its_database_and_a_commit_that_goes_unanswered(hub, processes):
    with Proxy(settings.DATABASES["other"]["PORT"]) as database:
        start_agent(processes, hub.url, database_port=database.port, IS_JOB_TYPE_ALLOWED=LAB)
        agent = online()
        unanswered = database.drop_reply_to(b"COMMIT")
        assert outcome(change(agent, "enqueue", job_name=ECHO)) == "done"
        assert unanswered.is_set()
        assert remote_jobs.count() == 1

        # Bound, but not listening.
        with socket.socket() as nobody:
            nobody.bind(("127.0.0.1", 0))
            working, database.target_port = database.target_port, nobody.getsockname()[1]
            database.cut()
            wait_for(lambda: (Agent.objects.get().report or {}).get("health", {}).get("status") == "down")
            assert "503" in read(agent, "list_jobs").problem
            asked = asking.change(agent, "enqueue", {"job_name": NOTHING}, "ann")
            wait_for(AgentRequest.objects.filter(pk=asked.pk, taken_at__isnull=False).exists)
            database.target_port = working
        assert outcome(ended(asked)) == "done"
        assert remote_jobs.count() == 2
