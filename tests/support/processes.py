"""Management commands as real processes, on the test's databases and with its settings."""

import copy
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from django.conf import settings

from jobmaster.models import Worker
from jobmaster.store.cluster import clusters
from tests.support.waiting import PATIENCE, wait_for

ROOT = Path(__file__).resolve().parents[2]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process(subprocess.Popen):
    def __init__(self, command, environment, log):
        self.log = log
        with log.open("w") as output:
            super().__init__(
                command, env=environment, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
            )

    @property
    def output(self):
        return self.log.read_text()

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def runners(self):
        """The children of its fork server."""
        with suppress(psutil.NoSuchProcess):
            return [runner for child in psutil.Process(self.pid).children() for runner in child.children()]
        return []

    def signal_all(self, number):
        for process in [psutil.Process(self.pid), *self.descendants()]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def finish(self):
        """Wait for it to exit, and return its exit code."""
        return self.wait(PATIENCE)

    def stop(self):
        self.terminate()
        return self.finish()


class Processes:
    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self._started:
            if process.poll() is None:
                process.signal_all(signal.SIGKILL)
                process.wait()
            # pytest shows it if the test has failed.
            print(f"--- {' '.join(process.args[3:])} (pid {process.pid})\n{process.output[-6000:]}")

    def environment(self, *, port=None, env=None, **more_settings):
        """`port` reaches PostgreSQL another way, as through a proxy. Upper-case keywords are Django settings."""
        databases = copy.deepcopy(settings.DATABASES)
        for database in databases.values():
            database["PORT"] = port or database["PORT"]
        lab_settings = json.dumps({"DATABASES": databases, "JOBMASTER": settings.JOBMASTER} | more_settings)
        own = {"DJANGO_SETTINGS_MODULE": "tests.settings", "LAB_SETTINGS": lab_settings, "PYTHONUNBUFFERED": "1"}
        # Hundreds of processes start in a run, and none should have to compile the package again.
        return os.environ | own | {"PYTHONDONTWRITEBYTECODE": ""} | (env or {})

    def start(self, *arguments, **options):
        log = self._folder / f"process-{len(self._started)}.log"
        command = [sys.executable, "-m", "django", *map(str, arguments)]
        self._started.append(Process(command, self.environment(**options), log))
        return self._started[-1]

    def run(self, *arguments, **options):
        """Run a command that must succeed."""
        process = self.start(*arguments, **options)
        assert process.finish() == 0, process.output
        return process

    def burst(self, *arguments, **options):
        return self.run("jobmaster_worker", "--burst", *arguments, **options)

    def worker(self, *arguments, **options):
        return self.once_live(self.start("jobmaster_worker", *arguments, **options))

    def coordinator(self, *arguments, **options):
        return self.once_live(self.start("jobmaster_coordinator", *arguments, **options))

    def once_live(self, process):
        def is_live():
            assert process.poll() is None, process.output
            return any(Worker.objects.using(db).filter(pid=process.pid).exists() for db in clusters.databases())

        wait_for(is_live)
        return process
