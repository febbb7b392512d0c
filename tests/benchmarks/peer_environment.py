"""The peers' own virtual environment, which has the caller's Python, Django and psycopg."""

import functools
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / ".venv-bench"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")


@functools.cache
def peer_python() -> Path:
    """Its interpreter. The environment is built on first use, and again when a version changes."""
    python = FOLDER / "bin" / "python"
    shared = [f"django=={version('django')}", f"psycopg[binary]=={version('psycopg')}", f"psutil=={version('psutil')}"]
    wanted = "\n".join([sys.version, *shared, REQUIREMENTS.read_text()])
    receipt = FOLDER / "installed.txt"
    if not (python.exists() and receipt.exists() and receipt.read_text() == wanted):
        print(f"Installing the peers in {FOLDER.name}", file=sys.stderr)
        venv.create(FOLDER, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS, *shared], check=True)
        receipt.write_text(wanted)
    return python
