import importlib

import pytest


@pytest.fixture
def lab(configure):
    """The lab's shared jobs, which workers then import too."""
    configure(IMPORTS=["tests.lab.shared"])
    return importlib.reload(importlib.import_module("tests.lab.shared"))
