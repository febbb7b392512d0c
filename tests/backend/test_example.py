import importlib
import sys
import types

from jobmaster.testing import drain
from tests.backend.framework import api
from tests.support.examples import examples_of
from tests.support.processes import ROOT


def test_the_examples_of_the_manual_work(db, settings, monkeypatch):
    set_up, task, options = examples_of(ROOT / "docs" / "django-tasks.md")
    before, _, after = task.partition("result.refresh()")
    # Where Django has no tasks of its own, the page says to import from the backport.
    monkeypatch.setitem(sys.modules, "django.tasks", importlib.import_module(api.__name__))
    for number, code in enumerate((set_up, options)):
        exec(code, given := {})
        settings.TASKS = given["TASKS"]
        module = types.ModuleType(f"example_{number}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(before, vars(module))
        drain()
        exec(f"result.refresh(){after}", vars(module))
        assert module.result.return_value == 3
