import json
import sys

import pytest

from jobmaster.models import AgentRequest, Job
from tests.agents.conftest import _hub_settings, caller  # noqa: F401
from tests.secrets.stored import CARD, is_stored

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.fixture
def enqueue(charge, caller, admin_client, configure):  # noqa: F811
    configure(AGENT={"IS_JOB_TYPE_ALLOWED": ["charge"]})
    path = f"/admin/jobmaster/agent/{caller.register().pk}/enqueue/"
    admin_client.get(path)
    caller.serve()
    return lambda: admin_client.post(path, {"job_name": "charge", "args": json.dumps([1, CARD])})


def test_a_request_is_encrypted_while_it_waits(enqueue, caller):  # noqa: F811
    assert enqueue().status_code == 302
    assert AgentRequest.objects.get(operation="enqueue").parameters
    assert not is_stored()
    caller.serve()
    assert Job.objects.get().args[1].reveal() == CARD
    assert not is_stored()


def test_a_hub_that_cannot_encrypt_refuses_a_job_with_secrets(enqueue, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert "the hub needs the package cryptography" in enqueue().text
    assert not is_stored()
