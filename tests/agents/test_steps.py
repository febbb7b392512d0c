import html
import re

import pytest

from jobmaster import job
from jobmaster.models import AgentRequest
from jobmaster.testing import drain
from tests.agents.fleet import LAB
from tests.agents.test_pages import FLEET, filled_in

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.mark.parametrize("shares", [True, False])
def test_a_hub_shows_the_steps_and_sends_the_awaited_signal(admin_client, caller, configure, shares):
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": LAB, "SHARE_PAYLOADS": shares})
    flow = job(name="tests.lab.jobs.flow", takes_context=True)(
        lambda c: [c.step("made", str, "private"), c.receive("go")]
    )
    waiting = flow.enqueue()
    drain()
    page = filled_in(admin_client, caller, f"{FLEET}{caller.register().pk}/jobs/{waiting.pk}/")
    assert ("Step “made”" in page, "waits for the signal “go”" in page, "private" in page) == (True, True, shares)
    address = html.unescape(re.search(r'href="([^"]*/signal/[^"]*)"', page)[1])
    assert "Send the signal" in admin_client.get(address).text
    for sent_to in (address.replace("name=go", "name=other"), address):
        assert admin_client.post(sent_to, {"value": '"confidential"'}).status_code == 302
        assert "confidential" not in str(list(AgentRequest.objects.values()))
        caller.serve()
    answers = AgentRequest.objects.filter(operation="signal").order_by("created_at")
    assert ["does not wait for the signal 'other'" in one.reason for one in answers] == [True, False]
    assert drain()[0].result == ["private", "confidential"]
