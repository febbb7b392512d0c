"""The far end of Site.call(): runs one function in a site's environment, and writes its result as JSON."""

import importlib
import json
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

import django


def current_driver() -> ModuleType:
    """The driver of the queue whose site started this process."""
    return importlib.import_module(f"tests.benchmarks.drivers.{os.environ['BENCH_DRIVER']}")


if __name__ == "__main__":
    function, arguments, result_file = sys.argv[1:]
    django.setup()
    result = pkgutil.resolve_name(function)(**json.loads(arguments))
    Path(result_file).write_text(json.dumps(result))
