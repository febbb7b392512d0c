import re

import pytest
from django.contrib.admin.models import LogEntry

from jobmaster import get_job, job
from jobmaster.queries import steps
from jobmaster.testing import drain
from tests.admin.pages import ADMIN, SECRET, say_yes
from tests.lab.jobs import echo

pytestmark = pytest.mark.django_db
MARKUP = "<b>go</b> & on"


def everything(context, password):
    context.step("customer", lambda: {"id": "cus-77", "api_key": f"{SECRET}-key", "note": f"knows {password}"})
    context.step("token", lambda: f"{SECRET}-token")
    if context.attempt == 1:
        raise ValueError
    context.join("parts", context.atomic_step("fan-out", echo.enqueue_many, [(1,)]))
    list(context.iterate("rows", range(3), state={"last": f"used {SECRET}-token"}))
    context.sleep("trial", "1h")
    return context.receive(MARKUP, timeout="7d")


@pytest.fixture
def waiting():
    made = job(takes_context=True, retry_delay=0)(everything).enqueue(SECRET)
    made.signal("early", "early-value")
    drain(advance="2h", raise_errors=False)
    return made


def timeline(html):
    lines = re.findall(r"<li.*?<span[^>]*>(.*?)<", re.search(r'jm-timeline">(.*?)</ol>', html, re.S)[1], re.S)
    return [line.strip().partition(" after ")[0] for line in lines]


def test_the_timeline_has_the_steps_among_the_attempts(admin_client, waiting):
    html = admin_client.get(f"{ADMIN}job/{waiting.pk}/change/").text
    assert timeline(html) == [
        "Enqueued",
        "Was sent the signal “early”",
        "Step “customer”",
        "Step “token”",
        "Attempt 1: raised an exception",
        "Atomic step “fan-out”",
        "Joined “parts”",
        "Went through “rows”, 3 in all",
        "Ended the sleep “trial”",
        "Began to wait for the signal “&lt;b&gt;go&lt;/b&gt; &amp; on”",
    ]
    assert all(
        text in html for text in ("This job waits for the signal “&lt;b", "cus-77", "early-value", "Joined jobs")
    )
    assert not any(text in html for text in (SECRET, MARKUP, 'value="run_now"'))
    assert "Waits for the signal “&lt;b" in admin_client.get(f"{ADMIN}job/?status=held").text


def test_values_and_sending_need_their_permissions(staff, waiting):
    client = staff("view_job")
    html = client.get(f"{ADMIN}job/{waiting.pk}/change/").text
    assert "Step “customer”" in html
    assert not any(text in html for text in ("cus-77", "early-value", "Send the signal"))
    assert client.post(f"{ADMIN}job/{waiting.pk}/signal/?name=x").status_code == 403


@pytest.mark.parametrize(("typed", "value"), [("", None), ("false", False), ('\ufeff {"by": "Ann"}', {"by": "Ann"})])
def test_the_awaited_signal_is_sent_once(admin_client, waiting, typed, value):
    html = admin_client.get(f"{ADMIN}job/{waiting.pk}/change/").text
    address = re.search(r'href="([^"]*/signal/[^"]*)"', html)[1]
    assert "not valid JSON at line 1" in admin_client.post(address, {"value": "yes"}).text
    assert "Sent the signal" in admin_client.post(address, {"value": typed}, follow=True).text
    assert "Nothing was sent" in admin_client.post(address, {"value": "2"}, follow=True).text
    drain()
    assert (get_job(waiting.pk).status, get_job(waiting.pk).result, LogEntry.objects.count()) == ("succeeded", value, 1)


def test_a_page_shows_only_the_latest_steps_and_cuts_long_values(admin_client, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SHOWN", 2)
    long = job(takes_context=True)(lambda c: [c.step(name, str, "x" * 9000) and 0 for name in "abc"]).enqueue()
    drain()
    html = admin_client.get(f"{ADMIN}job/{long.pk}/change/").text
    assert [line for line in timeline(html) if "tep" in line] == ["Earlier steps are not shown", "Step “b”", "Step “c”"]
    assert "x" * 1000 in html and "x" * 2001 not in html


def test_starting_a_job_again_asks_and_then_drops_its_steps(admin_client, waiting):
    page, plain = f"{ADMIN}job/{waiting.pk}/change/", echo.enqueue()
    assert "Start again" not in admin_client.get(page).text
    for one in (waiting, plain):
        one.cancel()
    others = [f"{ADMIN}job/{plain.pk}/change/", f"{ADMIN}job/?status=cancelled"]
    assert ["Start again" in admin_client.get(path).text for path in (page, *others)] == [True, False, False]
    question = admin_client.post(f"{ADMIN}job/act/", {"action": "restart", "job": waiting.pk, "next": page})
    assert "is done a second time" in question.text and waiting.steps.exists()
    assert "Retried 1 job" in say_yes(question).text
    assert (get_job(waiting.pk).status, waiting.steps.count()) == ("queued", 0)
