"""The real `manage.py demo`, as somebody meets it who has just cloned the project."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.sqlite]

CAUSE = "The mail server refused room17@example.invalid. Correct the customer's address, and retry."


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    own = {"DJANGO_SETTINGS_MODULE": "testproject.settings", "DATABASE_URL": f"sqlite:///{folder}/db.sqlite3"}
    command = [sys.executable, ROOT / "manage.py", "demo", "--no-branch", "--port", str(20000 + os.getpid() % 10000)]
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, env=os.environ | own, cwd=folder, stdout=output, stderr=output)
    try:
        said = (folder / "output").read_text
        told = wait_for(lambda: re.search(r"(?s)Shop: +(\S+).*password (\S+)\n", said()), 3 * PATIENCE)
        with browser.new_context(base_url=told[1]) as context:
            context.set_default_timeout(PATIENCE * 1000)
            page = context.new_page()
            page.goto("admin/jobmaster/")
            page.get_by_label("Username").fill("admin")
            page.get_by_label("Password").fill(told[2])
            page.get_by_role("button", name="Log in").click()
            page.get_by_label("Health").wait_for()
            wait_for(lambda: page.goto("admin/jobmaster/job/?status=failed&tag=order:137") and CAUSE in page.content())
            yield SimpleNamespace(page=page, process=process, said=said)
    finally:
        process.terminate()
        process.wait(PATIENCE)


@pytest.fixture
def page(demo):
    demo.page.goto("admin/jobmaster/")
    return demo.page


def test_from_an_orders_number_to_the_cause_and_the_remedy_in_three_clicks(page):
    page.get_by_role("searchbox", name="Search").fill("137")
    page.get_by_role("button", name="Find jobs").click()
    page.get_by_role("row").filter(has_text="failed").get_by_role("link", name="send_receipt").click()
    expect(page.locator(".jm-callout")).to_contain_text(CAUSE)
    expect(page.get_by_role("link", name="order:137")).to_be_visible()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".messagelist")).to_contain_text("Retried 1 job")


def test_from_something_failed_to_the_cause_and_the_remedy_in_three_clicks(page):
    page.get_by_role("link", name="Errors").click()
    declined = page.get_by_role("row").filter(has_text="was declined. Ask for another, and retry.")
    wait_for(lambda: page.reload() and declined.get_by_role("link", name="4", exact=True).count())
    declined.get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".messagelist")).to_contain_text("Retried 4 jobs")


def test_an_order_leads_to_its_jobs_and_a_corrected_address_mends_its_receipt(page):
    page.goto("")
    page.get_by_role("link", name="150", exact=True).click()
    for name in ("send_receipt", "deliver_webhook"):
        expect(page.locator("#jobs-panel")).to_contain_text(name)

    page.goto("admin/shop/order/17/change/")
    page.get_by_role("link", name="Tea room 17").click()
    page.get_by_label("Email").fill("room17@example.com")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator(".messagelist")).to_contain_text("changed")
    page.goto("admin/shop/order/17/change/")
    page.get_by_role("link", name="send_receipt").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#jm-status")).to_have_text("succeeded")


def test_an_order_is_charged_once_waits_for_its_approval_and_sleeps(page):
    page.goto("admin/shop/order/149/change/")
    page.get_by_role("link", name="fulfil_order").click()
    page.get_by_role("link", name="Send the signal").click()
    page.get_by_role("button", name="Send the signal").click()
    expect(page.locator(".jm-callout")).to_contain_text("the end of its sleep “time to try it”")
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#jm-status")).to_have_text("succeeded")
    expect(page.get_by_text("Charged the card for order 149")).to_have_count(1)

    page.goto("admin/shop/order/")
    for number in (148, 149):
        page.locator(f"input.action-select[value='{number}']").check()
    page.locator("select[name=action]").first.select_option("turn_down")
    page.locator("button[name=index]").first.click()
    expect(page.locator(".messagelist")).to_contain_text("Turned down 1 order(s). 1 order(s) had been decided already.")
    page.goto("admin/shop/order/148/change/")
    page.get_by_role("link", name="fulfil_order").click()
    expect(page.locator(".jm-timeline")).to_contain_text("Atomic step “refund”")


def test_the_export_can_be_cancelled_by_hand(page):
    page.goto("")
    page.get_by_role("button", name="Export as CSV").click()
    page.get_by_role("link", name="running").click()
    # A tenth of the way, as for somebody who looks around first.
    wait_for(lambda: page.locator("progress").evaluate("bar => bar.value") >= 15)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#jm-status")).to_have_text("cancelled")


def test_stopping_the_worker_leaves_the_rest_running(page, demo):
    page.goto("admin/jobmaster/worker/")
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Yes").click()
    wait_for(lambda: "To give the shop another worker" in demo.said())
    page.goto("admin/jobmaster/")
    expect(page.get_by_label("Health")).to_contain_text("No worker is live")
    assert demo.process.poll() is None
