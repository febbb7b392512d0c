"""The processes of a storm. Each is started again when it ends, as a service manager would do."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.processes import Process, is_alive
from tests.support.waiting import PATIENCE


class Member:
    def __init__(self, name, arguments, environment, folder, proxy=None):
        """`arguments` gives those of a management command, for the number of the start."""
        self.name = name
        self.role = name.split()[-1]
        self.proxy = proxy
        # It suffers one fault at a time.
        self.is_afflicted = False
        self.process = None
        self.surprises = []
        self._arguments, self._environment, self._folder = arguments, environment, folder
        self._starts = 0
        self._was_told_to_end = False
        self._family = set()

    def keep_running(self):
        if self.process and self.process.poll() is None:
            return
        if self.process:
            self._judge_exit()
        self._starts += 1
        self._was_told_to_end = self.is_afflicted = False
        command = [sys.executable, "-m", "django", *map(str, self._arguments(self._starts))]
        log = self._folder / f"{self.name.replace(' ', '-')}-{self._starts}.log"
        self.process = Process(command, self._environment, log)

    def _judge_exit(self):
        code, output = self.process.returncode, self.process.output
        is_as_told = self._was_told_to_end and code in (0, -signal.SIGTERM, -signal.SIGKILL)
        if not is_as_told:
            self.surprises.append(f"{self.name} exited with {code}: {output[-1000:]}")

    @property
    def is_up(self):
        """Workers and coordinators have threads once they have started."""
        with suppress(psutil.NoSuchProcess):
            is_running = self.process.poll() is None
            return is_running and (self.role == "producer" or psutil.Process(self.process.pid).num_threads() > 2)
        return False

    def everybody(self):
        """The process and then its descendants, which are remembered, to see that they end."""
        descendants = self.process.descendants()
        self._family = {known for known in self._family if known.is_running()} | set(descendants)
        return [psutil.Process(self.process.pid), *descendants]

    def end(self, number, *, whole=False):
        if self.process.poll() is None:
            self._was_told_to_end = self.is_afflicted = True
            send(self.everybody()[: None if whole else 1], number)

    def wait(self):
        try:
            self.process.wait(PATIENCE)
            self._judge_exit()
        except subprocess.TimeoutExpired:
            self.surprises.append(f"{self.name} did not exit: {self.process.output[-1000:]}")

    def left_behind(self):
        return [known for known in self._family if known.is_running() and is_alive(known.pid)]

    def close(self):
        if self.process:
            self.end(signal.SIGKILL, whole=True)
            self.process.wait()
        send(self.left_behind(), signal.SIGKILL)


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
