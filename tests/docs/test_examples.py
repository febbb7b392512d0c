"""Every Python example of the manual is run: here, page by page, or by a test that gives it the processes it needs."""

import ast
import inspect
import sys
import types
import unittest

import pytest
from asgiref.sync import async_to_sync

from jobmaster import conf
from jobmaster.testing import drain
from tests.docs import surroundings
from tests.support.examples import PAGES, examples_of
from tests.support.processes import ROOT

# For each page: words of an example, or None for all of them, and the test that runs it.
RUN_ELSEWHERE = {
    "tutorial.md": {None: "tests/support/tutorial.py"},
    "django-tasks.md": {None: "tests/backend/test_example.py"},
    "steps.md": {None: "tests/worker/runner/steps/test_guide.py"},
    "celery.md": {None: "tests/integrations/celery/test_docs.py"},
    "jobs.md": {"shop/tenants": "tests/worker/runner/test_tenants.py"},
    "monitoring.md": {
        "sentry_sdk.init": "tests/integrations/test_sentry.py",
        "monitor=True": "tests/integrations/test_sentry.py",
        "TracerProvider()": "tests/integrations/test_traces.py",
        "JsonFormatter": "tests/telemetry/test_logging.py",
        "mail_admins": "tests/monitoring/test_mail.py",
        "signals.process_started": "tests/telemetry/test_signals.py",
    },
}


def run_here(page):
    elsewhere = RUN_ELSEWHERE.get(page.name, {})
    return [] if None in elsewhere else [code for code in examples_of(page) if not any(w in code for w in elsewhere)]


def execute(code, page, names):
    """Statement by statement, because examples set `await` beside calls that must not be made on an event loop."""
    for statement in ast.parse(code).body:
        compiled = compile(ast.Module([statement], []), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(started := eval(compiled, names)):

            async def finish(started=started):
                await started

            async_to_sync(finish)()


def use_what_it_defined(names, settings):
    if given := names.pop("JOBMASTER", None):
        for cluster in given.get("CLUSTERS", {}).values():
            cluster.pop("DATABASE", None)
        settings.JOBMASTER = given
        conf.get_settings()
    for name, value in list(names.items()):
        if isinstance(value, type) and issubclass(value, unittest.TestCase) and value.__module__ == names["__name__"]:
            for method in unittest.defaultTestLoader.getTestCaseNames(names.pop(name)):
                getattr(value(method), method)()


@pytest.mark.parametrize("page", [page for page in PAGES if run_here(page)], ids=lambda page: page.name)
def test_a_pages_examples_and_their_jobs_run(page, transactional_db, settings, monkeypatch):
    module = types.ModuleType("shop.jobs")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    own_names = getattr(surroundings, page.stem.lower(), dict)
    vars(module).update(surroundings.everywhere() | own_names())
    for code in run_here(page):
        execute(code, page, vars(module))
        use_what_it_defined(vars(module), settings)
    drain()


@pytest.mark.parametrize("page", RUN_ELSEWHERE)
def test_the_other_examples_are_named_by_their_tests(page):
    for words, test in RUN_ELSEWHERE[page].items():
        assert (words or page) in (ROOT / test).read_text()
        assert not words or sum(words in code for code in examples_of(ROOT / "docs" / page)) == 1
