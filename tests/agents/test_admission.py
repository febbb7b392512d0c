"""Who is let in, and where the token goes."""

import ssl
import subprocess

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.wsgi import WSGIHandler

from jobmaster.conf.loading import load
from jobmaster.models import Agent
from tests.agents.fleet import TOKEN, OneThreadServer, online, read, says, start_agent
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])

POLICY, PROVIDER = "tests.agents.hooks.lets_in", "tests.agents.hooks.token_from_file"


def put_token(folder, token):
    (folder / "next").write_text(token)
    (folder / "next").replace(folder / "token")


def is_heard_again(agent):
    for _ in range(3):
        agent.refresh_from_db()
        wait_for(Agent.objects.filter(pk=agent.pk, last_heard_at__gt=agent.last_heard_at).exists)


def test_a_policy_alone_decides(dial, configure, tmp_path):
    configure(HUB={"TOKENS": {"PRIMARY": None}, "AUTHORIZATION_POLICY": POLICY})
    process = dial(TOKEN=None)
    says(process, "403: The hub's AUTHORIZATION_POLICY")
    assert not Agent.objects.exists()
    (tmp_path / "door").touch()
    online()


def test_with_tokens_and_a_policy_both_apply(dial, configure, tmp_path):
    configure(HUB={"AUTHORIZATION_POLICY": POLICY})
    put_token(tmp_path, TOKEN)
    process = dial(TOKEN=None, TOKEN_PROVIDER=PROVIDER)
    says(process, "403: The hub's AUTHORIZATION_POLICY")
    put_token(tmp_path, "wrong")
    says(process, "401: The token")
    (tmp_path / "door").touch()
    put_token(tmp_path, "!")
    says(process, "TOKEN_PROVIDER raised")
    assert not Agent.objects.exists()
    put_token(tmp_path, f"{TOKEN}\n")
    online()


def test_with_neither_a_hub_does_not_start(processes):
    process = processes.start("check", JOBMASTER={"HUB": {"ENABLED": True, "TOKENS": {"PRIMARY": " "}}})
    assert process.finish() == 1
    assert "a hub needs TOKENS, an AUTHORIZATION_POLICY, or both" in process.output


def test_tokens_rotate_with_no_gap_and_a_removed_one_stops_at_once(dial, configure, tmp_path, caller):
    put_token(tmp_path, TOKEN)
    process = dial(TOKEN=None, TOKEN_PROVIDER=PROVIDER)
    agent = online()
    configure(HUB={"TOKENS": {"SECONDARY": "the-second-token"}})
    is_heard_again(agent)
    put_token(tmp_path, "the-second-token")
    is_heard_again(agent)
    configure(HUB={"TOKENS": {"PRIMARY": "the-second-token", "SECONDARY": None}})
    assert caller.post("register", caller.registration()).status_code == 401
    assert read(agent, "workers").data["cluster"] == "remote"
    assert "Cannot" not in process.output

    configure(HUB={"TOKENS": {"PRIMARY": "a-third"}})
    says(process, "401: The token")
    for token, complaint in [("!the-second-token", "raised RuntimeError"), ("the-second-token\nx", "one line")]:
        put_token(tmp_path, token)
        says(process, complaint)
    assert "-token" not in process.output


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    files = str(folder / "certificate.pem"), str(folder / "key.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


def test_tls_is_verified_and_a_client_certificate_is_presented(processes, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    tls.load_verify_locations(certificate[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    with OneThreadServer(tls=tls) as hub:
        doubter = start_agent(processes, hub.url, NAME="doubter", CLIENT_CERT=certificate)
        start_agent(processes, hub.url, CA_BUNDLE=certificate[0], CLIENT_CERT=certificate)
        says(doubter, "CERTIFICATE_VERIFY_FAILED")
        assert list(Agent.objects.exclude(pk=online().pk)) == []


def test_a_redirect_is_not_followed_and_another_version_or_a_hub_that_is_off_is_named(processes, configure):
    configure(HUB={"ENABLED": False})
    paths, responses = [], [("307 Temporary Redirect", [("Location", "/elsewhere")])]

    def application(environ, start_response):
        paths.append(environ["PATH_INFO"])
        if not responses:
            return WSGIHandler()(environ, start_response)
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        status, headers = responses[0]
        start_response(status, list(headers))
        return [b"{}"]

    with OneThreadServer(application) as hub:
        process = start_agent(processes, hub.url.rstrip("/"))
        says(process, "307: A redirect, which is never followed")
        responses[0] = "200 OK", [("Jobmaster-Protocol", "2")]
        says(process, "The hub speaks protocol version '2', and this agent 1")
        responses.clear()
        says(process, "404: No hub is there")
    assert set(paths) == {"/jobmaster/agents/register"}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://hub.example.com/agents/", "must be https"),
        ("http://127.0.0.1.example.com/agents/", "must be https"),
        ("https://ann:hunter2@hub.example.com/agents/", "must have no user"),
        ("https://hub.example.com/agents/?token=hunter2", "must have no user"),
        ("hub.example.com/agents/", "must be a URL"),
        ("https://hub.example.com:port/", "must be a URL"),
    ],
)
def test_an_unsafe_hub_url_stops_start_up(url, cause):
    with pytest.raises(ImproperlyConfigured, match=f"HUB_URL.*{cause}") as raised:
        load({"AGENT": {"HUB_URL": url}}, {})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["http://localhost:8000/a/", "http://[::1]/a", "HTTPS://hub.example.com/a/"])
def test_https_and_loopback_are_accepted(url):
    assert load({"AGENT": {"HUB_URL": f" {url}\n"}}, {}).agent.hub_url == url
