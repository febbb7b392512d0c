"""An agent and its hub as they are deployed: over HTTPS, with client certificates and proxies in between."""

import os
import ssl
from functools import partial

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from jobmaster.models import Agent
from tests.agents.fleet import FAIL, LAB, TOKEN, change, failed_job, hub_url, online, outcome, read, says, start_agent
from tests.support.waiting import wait_for
from tests.support.web_proxies import ForwardProxy, TlsFront

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases=["default", "other"])]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    return save


@pytest.fixture
def certificate_of(authority, saved):
    def issue(name, by=authority):
        return saved(f"{name}.pem", by.issue_cert(name, common_name=name).private_key_and_cert_chain_pem.bytes())

    return issue


@pytest.fixture
def front(hub, authority, settings, configure):
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    configure(HUB={"AUTHORIZATION_POLICY": "tests.agents.hooks.has_our_certificate"})
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    with TlsFront(hub.port, tls) as server:
        yield server


@pytest.fixture
def dial(front, processes, authority, saved, certificate_of, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    own = {"CA_BUNDLE": saved("ca.pem", authority.cert_pem.bytes()), "CLIENT_CERT": certificate_of("north")}
    return partial(start_agent, processes, hub_url(front.port, "https"), **own)


def test_an_agent_works_through_both_proxies_and_outlasts_their_faults(dial, front, monkeypatch):
    job = failed_job()
    with ForwardProxy(front.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        process = dial(IS_JOB_TYPE_ALLOWED=LAB)
        agent = online()
        assert read(agent, "show_job", id=str(job.pk)).data["status"] == "failed"

        front.status = 502
        says(process, "502: Bad Gateway")
        front.status = None
        says(process, "In touch with the hub")
        proxy.cut()
        assert outcome(change(agent, "retry", id=str(job.pk), job_name=FAIL)) == "done"
        assert process.stop() == 0
    wait_for(lambda: Agent.objects.get().status == "shutdown")
    assert set(proxy.asked) == {f"127.0.0.1:{front.port}"}
    assert proxy.carried and TOKEN.encode() not in proxy.carried


def test_each_wrong_certificate_is_kept_out_and_told_what_to_mend(dial, certificate_of):
    refused = {
        "Set CLIENT_CERT": dial(CLIENT_CERT=None),
        "accept the agent's CLIENT_CERT": dial(CLIENT_CERT=certificate_of("forged", by=trustme.CA())),
        "403: The hub's AUTHORIZATION_POLICY": dial(CLIENT_CERT=certificate_of("south")),
        "CA_BUNDLE": dial(CA_BUNDLE=None),
    }
    for words, process in refused.items():
        says(process, words)
    assert not Agent.objects.exists()


def test_a_renewed_certificate_is_taken_up_without_a_restart(dial, certificate_of):
    process = dial(CLIENT_CERT=certificate_of("north", by=trustme.CA()))
    says(process, "Cannot work with the hub")
    certificate_of("north")
    online()


def test_a_key_with_a_passphrase_is_refused_and_not_asked_for(dial, authority, saved):
    issued = authority.issue_cert("north")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"secret")
    )
    process = dial(CLIENT_CERT=[saved("chain.pem", issued.cert_chain_pems[0].bytes()), saved("key.pem", key)])
    assert process.finish() == 1
    assert "has a passphrase" in process.output and "Traceback" not in process.output


def test_a_proxy_that_refuses_or_cannot_be_used_is_named_without_its_password(dial, front, monkeypatch):
    with ForwardProxy(front.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("password", "password-of-old"))
        refused = dial()
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("http", "ftp"))
        unusable = dial()
        says(refused, "407")
        assert unusable.finish() == 1
    for process in (refused, unusable):
        assert "HTTPS_PROXY" in process.output
        assert "password" not in process.output and "Traceback" not in process.output


def test_no_proxy_is_honoured_and_plain_http_never_goes_to_a_proxy(dial, front, hub, processes, monkeypatch):
    with ForwardProxy(front.port) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        plain = start_agent(processes, hub.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        dial()
        online()
        says(plain, "403: The hub's AUTHORIZATION_POLICY")
    assert proxy.asked == []
