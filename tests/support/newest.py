"""The newest Python, Django and PostgreSQL that jobmaster is tested on. What is missing comes from conda-forge."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PYTHON, DJANGO = "3.14", "django~=6.1.0"
ROOT = Path(__file__).resolve().parents[2]
VENV, OWN_PYTHON = ".venv-newest", ROOT / ".venv-python"
CONDA_FORGE = ("--override-channels", "--channel", "conda-forge")


def has_micromamba():
    return bool(shutil.which("micromamba"))


def _install(package, prefix):
    subprocess.run(["micromamba", "create", "--yes", "--quiet", *CONDA_FORGE, "--prefix", prefix, package], check=True)


def _works(program):
    # Being on the PATH is not enough: pyenv puts there a stand-in for each version, chosen or not.
    return shutil.which(program) and subprocess.run([program, "--version"], capture_output=True).returncode == 0


def python():
    """The interpreter of an environment with that Python and Django, made if need be. None if there is no way."""
    own = OWN_PYTHON / "bin" / f"python{PYTHON}"
    base = next(filter(_works, [own, f"python{PYTHON}"]), None)
    if not base and not has_micromamba():
        return None
    if not base:
        _install(f"python={PYTHON}", OWN_PYTHON)
    variables = [f"VENV={VENV}", f"PYTHON={base or own}", f"DJANGO={DJANGO}"]
    subprocess.run(["make", "--silent", f"{VENV}/.dev-installed", *variables], cwd=ROOT, check=True)
    return ROOT / VENV / "bin" / "python"


@contextmanager
def postgresql():
    """Yields the folder of its binaries, or None if conda-forge has no PostgreSQL for this platform."""
    search = subprocess.check_output(["micromamba", "search", "--json", *CONDA_FORGE, "postgresql"])
    if not json.loads(search)["result"]["pkgs"]:
        yield None
        return
    # Not in the checkout: under root the server runs as another user, who may be unable to enter it.
    with tempfile.TemporaryDirectory(prefix="jobmaster-newest-") as name:
        Path(name).chmod(0o755)
        _install("postgresql", Path(name) / "postgresql")
        yield Path(name) / "postgresql" / "bin"
