"""Version 2 of Sentry's SDK, in a folder of its own beside the installed version 3."""

import subprocess
import sys
from pathlib import Path

_FOLDER = Path(__file__).resolve().parents[2] / ".venv-sentry2"


def folder():
    if not (_FOLDER / "sentry_sdk").exists():
        # Both versions need the same two packages.
        options = ["--quiet", "--no-deps", "--target", _FOLDER]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, "sentry-sdk>=2,<3"], check=True)
    return _FOLDER
