import os
import shutil

import pytest
from django.conf import settings
from django.db import connections
from django.test import Client
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE


@pytest.fixture(scope="module")
def browser(django_db_setup, live_server):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    # Playwright keeps an event loop running in this thread, though all its calls block.
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield playwright.chromium.launch(executable_path=chromium)
        connections.close_all()


@pytest.fixture
def visit(browser, live_server, transactional_db):
    """Open the dashboard as a user. An error in a script fails the test."""
    context = browser.new_context(base_url=f"{live_server.url}/admin/jobmaster/")
    context.set_default_timeout(PATIENCE * 1000)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))

    def visit(user):
        client = Client()
        client.force_login(user)
        name = settings.SESSION_COOKIE_NAME
        context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
        page = context.new_page()
        page.goto("./")
        return page

    yield visit
    context.close()
    assert errors == []
