"""The examples of docs/monitoring.md, as the settings of the processes that a test starts."""

import os
import re
from uuid import uuid4

from tests.support.processes import ROOT


def example(words):
    """The one that has these words."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/monitoring.md").read_text(), re.S | re.M)
    (found,) = [block for block in blocks if words in block]
    return found


def settings_with(folder, *parts):
    """The environment in which the tests' settings end with this code."""
    name = f"settings_{uuid4().hex}"
    (folder / f"{name}.py").write_text("\n".join(["from tests.settings import *", *parts]))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {"DJANGO_SETTINGS_MODULE": name, "PYTHONPATH": path}
