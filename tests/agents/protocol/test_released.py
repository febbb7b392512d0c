"""released.json holds messages between a hub and an agent of commit 4ae0cc4. Never edit it."""

import json
from pathlib import Path

import pytest

from jobmaster.agents.hub import asking
from jobmaster.agents.protocol import answers, messages, operations
from jobmaster.agents.protocol.sharing import shared
from jobmaster.agents.protocol.wire import checked
from jobmaster.models import AgentRequest

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def test_the_envelopes_read_as_they_were_sent():
    for name, kind in {"registration": messages.Registration, "terms": messages.Terms, "work": messages.Work}.items():
        assert checked(kind, RELEASED[name]) == RELEASED[name]
    assert shared(answers.Vitals, RELEASED["vitals"]) == RELEASED["vitals"]


@pytest.mark.django_db(databases=["default", "other"])
@pytest.mark.parametrize("exchange", RELEASED["exchanges"], ids=lambda one: one["request"]["operation"])
def test_the_hub_asks_as_it_did_and_keeps_the_whole_answer(caller, exchange):
    """So no field of that version is dropped or changed, and none has become required since."""
    agent, request = caller.register(), exchange["request"]
    # The order in which they are given must not make it another question.
    given = dict(reversed(request["parameters"].items()))
    if read := operations.READS.get(request["operation"]):
        asking.read(agent, read, given, "ann", payloads=request["payloads"])
    else:
        asking.change(agent, request["operation"], given, "ann")
    (asked,) = caller.poll()
    assert asked | {"id": request["id"], "seconds_left": request["seconds_left"]} == request
    caller.post("reply", exchange["reply"] | {"id": asked["id"]})
    stored = AgentRequest.objects.get()
    assert (stored.code, stored.reason, stored.question) == (200, "", exchange["question"])
    assert json.loads(stored.answer) == exchange["reply"]["answer"]


@pytest.mark.parametrize("name", ["list_jobs", "show_job", "show_schedule"])
def test_payloads_are_withheld_just_as_they_were(name):
    without, whole = (one["reply"]["answer"] for one in RELEASED["exchanges"] if one["request"]["operation"] == name)
    assert shared(operations.READS[name].answer, whole, payloads=False) == without != whole
