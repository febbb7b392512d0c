"""The hub's URLs, called by hand."""

from datetime import timedelta

import django
import pytest
from django.core import mail
from django.db import OperationalError, connections

from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import messages
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.coordinator.duties import AGENT_RECORDS
from jobmaster.coordinator.duty import Turn
from jobmaster.models import Agent, AgentRequest, AppliedChange
from jobmaster.store.agents import registrations
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from tests.agents.fleet import ECHO, LAB, TOKEN, Caller, outcome

pytestmark = pytest.mark.django_db(databases=["default", "other"])

ENDPOINTS = ("register", "poll", "reply", "report", "goodbye")


def enqueue(agent, **more):
    return asking.change(agent, "enqueue", {"job_name": ECHO, **more}, "ann")


def done(asked):
    return {"id": str(asked.pk), "code": 200, "answer": {"job": None}}


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_each_url_wants_a_token_first_and_is_404_with_the_hub_off(caller, configure, endpoint):
    configure(HUB={"TOKENS": {"SECONDARY": ""}, "MAX_MESSAGE_BYTES": 1024})
    caller.register()
    for header in ("", "Bearer ", "Bearer wrong", f"Basic {TOKEN}", TOKEN, "Bearer é"):
        assert caller.post(f"{endpoint}?token={TOKEN}", "{" * 2000, {"Authorization": header}).status_code == 401
    assert caller.client.get(f"/jobmaster/agents/{endpoint}", headers=caller.headers).status_code == 405
    if endpoint != "goodbye":
        assert caller.post(endpoint, "{" * 2000).status_code == 413
        assert caller.post(endpoint, "[" * 1024).status_code == 400
    configure(HUB={"ENABLED": False})
    assert caller.post(endpoint, {}).status_code == 404


def test_a_caller_without_a_token_costs_no_query(client, django_assert_num_queries):
    with django_assert_num_queries(0):
        assert {client.post(f"/jobmaster/agents/{endpoint}").status_code for endpoint in ENDPOINTS} == {401}
        assert client.get("/jobmaster/metrics").status_code == 401


def test_only_true_from_the_policy_lets_in(caller, configure):
    configure(HUB={"AUTHORIZATION_POLICY": lambda request: "no"})
    assert caller.post("register", caller.registration()).status_code == 403


def test_another_version_is_named_on_both_sides(caller, caplog):
    response = caller.post("register", caller.registration(), {messages.VERSION_HEADER: "2"})
    assert response.status_code == 400
    assert "version 1, and the agent '2'" in response.json()["error"]
    assert "version 1, and the agent '2'" in caplog.text


def test_the_projects_own_middleware_and_limits_are_not_in_the_way(caller, settings, monkeypatch):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    monkeypatch.setitem(connections["default"].settings_dict, "ATOMIC_REQUESTS", True)
    asked = enqueue(caller.register())
    caller.poll()
    assert caller.post("reply", done(asked) | {"padding": "x" * 3_000_000}).status_code == 200
    assert outcome(asked) == "done"


@pytest.mark.parametrize("debug", [False, True])
def test_no_error_report_or_row_has_the_token_or_the_secret(caller, settings, debug):
    settings.ADMINS, settings.DEBUG = [("ops", "ops@example.com")], debug
    if django.VERSION >= (6, 0):
        settings.ADMINS = ["ops@example.com"]
    caller.client.raise_request_exception = False
    caller.register()

    def outage(execute, sql, *rest):
        if "jobmaster_agent" in sql:
            raise OperationalError("the database is away")
        return execute(sql, *rest)

    with connections["default"].execute_wrapper(outage):
        responses = [caller.post(name, caller.registration(), {"Accept": "text/html"}) for name in ENDPOINTS]
    reports = [response.text for response in responses] if debug else [message.body for message in mail.outbox]
    assert len(reports) == len(ENDPOINTS)
    for text in reports:
        assert "the database is away" in text
    for text in [*reports, str(Agent.objects.values().get())]:
        assert TOKEN not in text
        assert caller.headers[messages.SECRET_HEADER] not in text


def test_one_agent_can_neither_read_nor_answer_anothers_requests(caller):
    south = Caller(caller.client, "south")
    south.register()
    asked = enqueue(caller.register())
    assert south.poll() == []
    assert [one["id"] for one in caller.poll()] == [str(asked.pk)]
    assert south.post("reply", done(asked)).status_code == 404
    assert south.post("register", caller.registration()).status_code == 409
    for endpoint in ENDPOINTS[1:]:
        assert caller.post(endpoint, done(asked), {messages.SECRET_HEADER: "x" * 40}).status_code == 410
    assert outcome(asked) == "pending"


def test_the_next_holder_of_a_name_gets_none_of_the_last_ones_requests(caller):
    asked = enqueue(caller.register())
    table(Agent, "default").update(online_until=registrations.now())
    heir = Caller(caller.client)
    heir.headers[messages.SECRET_HEADER] = "y" * 40
    heir.register()
    assert heir.poll() == []
    assert outcome(asked) == "timed_out"
    assert caller.post("poll", {"holding": []}).status_code == 410


def test_a_request_comes_again_unless_held_and_a_late_reply_ends_the_doubt(caller):
    agent = caller.register()
    asked = enqueue(agent)
    assert len(caller.poll()) == len(caller.poll()) == 1
    assert caller.poll([str(asked.pk)]) == []
    assert caller.register() == agent
    AgentRequest.objects.update(deadline=registrations.now())
    assert (caller.poll(), outcome(asked)) == ([], "unknown")
    caller.post("reply", done(asked))
    caller.post("reply", {"id": str(asked.pk), "code": 403})
    assert outcome(asked) == "done"


def test_no_poll_hands_out_more_than_the_limit(caller, configure):
    configure(HUB={"MAX_MESSAGE_BYTES": 1024})
    agent = caller.register()
    with pytest.raises(Refusal, match="MAX_MESSAGE_BYTES is 1024"):
        enqueue(agent, args="x" * 1024)
    first, second = (str(enqueue(agent, args="x" * 600).pk) for _ in range(2))
    assert [one["id"] for one in caller.poll()] == [first]
    assert [one["id"] for one in caller.poll([first])] == [second]


def test_polls_quicken_while_an_operator_looks(caller, configure, admin_client):
    configure(HUB={"HEARTBEAT_INTERVAL": "15s"})
    agent = caller.register()
    assert caller.post("poll", {"holding": []}).json()["poll_seconds"] == 2
    admin_client.get(f"/admin/jobmaster/agent/{agent.pk}/changes/")
    assert caller.post("poll", {"holding": []}).json()["poll_seconds"] == 0.2


def test_a_coordinator_removes_only_old_records(caller, configure):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB})
    gone = Caller(caller.client, "gone").register()
    agent = caller.register()
    old, new, of_the_gone = enqueue(agent), enqueue(agent), enqueue(gone)
    caller.serve()
    past = registrations.now() - timedelta(seconds=1)
    table(Agent, "default").filter(pk=gone.pk).update(forget_at=past)
    for model in (AgentRequest, AppliedChange):
        model.objects.filter(pk__in=[old.pk, of_the_gone.pk]).update(keep_until=past)
    AGENT_RECORDS.run(Turn(clusters.get(), may_judge=True))
    kept = [[row.pk for row in model.objects.all()] for model in (Agent, AgentRequest, AppliedChange)]
    assert kept == [[agent.pk], [new.pk], [new.pk]]


def test_the_arguments_of_a_request_that_timed_out_are_not_kept(caller):
    agent = caller.register()
    lapsed, waiting = enqueue(agent, args='["private"]'), enqueue(agent, args='["private"]')
    AgentRequest.objects.filter(pk=lapsed.pk).update(deadline=registrations.now() - timedelta(seconds=1))
    registrations.tidy()
    (kept,) = AgentRequest.objects.exclude(parameters="")
    assert (kept, asking.parameters_of(kept)["args"]) == (waiting, '["private"]')
