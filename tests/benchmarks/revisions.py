"""An earlier jobmaster beside today's benchmarks, so that the two can be compared in one run."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.peer_environment import CHECKOUT
from tests.benchmarks.workers import BenchmarkError


@functools.cache
def tree_at(revision: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="jobmaster-revision-"))
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.run(["git", "archive", revision, "jobmaster"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise BenchmarkError(f"git cannot give the revision {revision}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    (folder / "tests").symlink_to(CHECKOUT / "tests")
    return folder
