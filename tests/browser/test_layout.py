import pytest
from django.contrib.admin import helpers, options
from playwright.sync_api import expect

from tests.admin import every_page

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True, databases=["default", "other"])]

# What sticks out of the window, or out of a box that would cut it off or make it scroll. A traceback may scroll.
OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll(".jm-card, .jm-scroll")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1)
    .map((box) => `${box.scrollWidth} in ${box.clientWidth}: ${box.innerText.slice(0, 60)}`)"""
UNBORDERED = """() => [...document.querySelectorAll("#content :is(input, select, textarea, .jm-card)")]
    .filter((one) => one.checkVisibility() && !one.matches("[type=checkbox], [type=submit]"))
    .filter((one) => parseFloat(getComputedStyle(one).borderTopWidth) === 0)
    .map((one) => one.name ?? one.className)"""


@pytest.fixture(params=["django", "unfold"])
def skin(request, settings, configure, monkeypatch):
    configure(**every_page.SETTINGS)
    settings.TIME_ZONE = "Asia/Kolkata"
    if request.param == "unfold":
        # Its first form replaces these for the whole process.
        for module, name in ((helpers, "AdminForm"), (helpers, "Fieldline"), (options, "all_valid")):
            monkeypatch.setattr(module, name, getattr(module, name))
        settings.INSTALLED_APPS = ["unfold.apps.BasicAppConfig", *settings.INSTALLED_APPS]
        settings.ROOT_URLCONF = "tests.admin.unfold_site"
    return request.param


def test_no_page_overflows_sideways_and_every_field_has_a_border(skin, visit, admin_user, admin_client):
    page, faults = visit(admin_user), {}
    for name, path in every_page.busy(admin_client).items():
        assert page.goto(path).ok, name
        for width in (360, 390, 800, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            if found := page.evaluate(OVERFLOWING):
                faults[name, width] = found
        if found := page.evaluate(UNBORDERED):
            faults[name] = found
    assert faults == {}

    page.goto("cluster/")
    expect(page.locator("a[href$='cluster/add/']").last).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto("log/?of=jobs")
    expect(page.locator(".jm-logs a").first).to_be_visible()
