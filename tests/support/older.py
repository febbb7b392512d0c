"""Older versions of libraries, each in a folder of its own beside the installed ones."""

import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
# They need the same other packages as the installed versions do.
_PACKAGES = {"sentry2": ["sentry-sdk>=2,<3"], "celery54": ["celery==5.4.0", "kombu==5.3.7"]}


def folder(name):
    target = _ROOT / f".venv-{name}"
    if not target.exists():
        options = ["--quiet", "--no-deps", "--target", target]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *_PACKAGES[name]], check=True)
    return target
