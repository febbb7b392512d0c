"""The Python examples of the manual, and a way to make them the settings of the processes that a test starts."""

import os
import re
import textwrap
from uuid import uuid4

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_of(page):
    return [textwrap.dedent(code) for code in re.findall(r"^ *```python\n(.*?)^ *```", page.read_text(), re.S | re.M)]


def example(words, page="monitoring.md"):
    """The one that has these words."""
    (found,) = [code for code in examples_of(ROOT / "docs" / page) if words in code]
    return found


def settings_with(folder, *parts):
    """The environment in which the tests' settings end with this code."""
    name = f"settings_{uuid4().hex}"
    (folder / f"{name}.py").write_text("\n".join(["from tests.settings import *", *parts]))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {"DJANGO_SETTINGS_MODULE": name, "PYTHONPATH": path}
