import importlib

import pytest


@pytest.fixture
def resuming(configure):
    """The module of that name in the lab, which workers then import too."""
    configure(IMPORTS=["tests.lab.resuming"])
    return importlib.reload(importlib.import_module("tests.lab.resuming"))
