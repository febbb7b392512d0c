"""`--reload`: a parent that runs the worker as its child, and replaces it when code changes."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from django.utils import autoreload

from jobmaster.api import registry
from jobmaster.process import orphans
from jobmaster.process.console import console

_LOOK_INTERVAL = 0.5
_PATIENCE = 3.0


def run_with_reloading() -> None:
    registry.discover()
    watcher = autoreload.StatReloader()
    # Modules that a job imports only when it runs are not loaded here.
    for folder in {
        Path(sys.modules[job.func.__module__].__file__ or "").parent for job in registry.definitions.values()
    }:
        watcher.watch_dir(folder, "*.py")
    command = [part for part in autoreload.get_child_arguments() if part != "--reload"]
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    while not signals:
        seen = dict(watcher.snapshot_files())
        child = subprocess.Popen(command, start_new_session=True)
        # A child that has died, say of a syntax error, is replaced at the next change too.
        while not signals and dict(watcher.snapshot_files()) == seen:
            if (code := orphans.reap().get(child.pid)) is not None:
                child.returncode = code
            if code == 0:
                return
            time.sleep(_LOOK_INTERVAL)
        if not signals:
            console.info("Code has changed; restarting.")
        # Each signal makes it wait for its jobs less.
        while child.poll() is None:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_PATIENCE)
