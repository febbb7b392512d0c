import dataclasses
import json
import re
import sys
from pathlib import Path

import pytest

import jobmaster
from jobmaster import exceptions
from jobmaster.conf import sections
from jobmaster.values.options import CallOptions
from jobmaster.values.schedule_fields import DEFINING_FIELDS
from tests.support import tutorial
from tests.support.examples import PAGES
from tests.support.processes import ROOT

SECTIONS = {
    "General": sections.Settings,
    "CLUSTERS": sections.ClusterSettings,
    "WORKER": sections.WorkerSettings,
    "CRON": sections.CronSettings,
    "HUB": sections.HubSettings,
    "AGENT": sections.AgentSettings,
}


def text_of(page):
    return (ROOT / "docs" / page).read_text()


# Once is enough, and the tutorial's project is on SQLite.
@pytest.mark.slow
@pytest.mark.sqlite
def test_the_tutorial_works_word_for_word(tmp_path):
    assert tutorial.follow(tmp_path, Path(sys.executable).parent) == 6


def keys_of(kind, prefix=""):
    for field in dataclasses.fields(kind):
        if "read" in field.metadata:
            yield prefix + field.name.upper(), field
        elif "section" in field.metadata and field.name.upper() not in SECTIONS:
            yield from keys_of(field.metadata["section"], f"{field.name.upper()}.")


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_settings_reference_has_every_key_with_its_default(heading):
    section = text_of("settings.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    documented = dict(re.findall(r"^\| `([A-Z_.]+)` \| `(.+?)` \|", section, re.MULTILINE))
    fields = dict(keys_of(SECTIONS[heading]))
    assert documented.keys() == fields.keys()
    for key, default in documented.items():
        value = json.loads({"None": "null", "True": "true", "False": "false"}.get(default, default))
        assert fields[key].metadata["read"](value) == fields[key].default, key


def test_the_reference_names_the_whole_api():
    errors = [name for name, kind in vars(exceptions).items() if getattr(kind, "__module__", "") == exceptions.__name__]
    for page, names in {
        "api.md": [*jobmaster.__all__, *errors, *CallOptions.__annotations__],
        "schedules.md": DEFINING_FIELDS,
    }.items():
        assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", text_of(page))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_file_that_a_page_names_is_there(page):
    named = re.findall(r"`((?:tests|store|worker|values|api|queries|coordinator|models)/[\w/.]*)`", page.read_text())
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "jobmaster" / path).exists())] == []
