"""A site's running worker processes, with all their descendants."""

import contextlib
import subprocess
import time
from pathlib import Path

import psutil

PATIENCE_SECONDS = 60


class BenchmarkError(Exception):
    """The run gave no figure that can be trusted."""


def tail(log: Path) -> str:
    return log.read_text(errors="replace")[-3000:]


class Workers:
    def __init__(self, processes: list[subprocess.Popen], log: Path):
        self.processes = processes
        self.log = log

    def check_alive(self) -> None:
        for process in self.processes:
            if process.poll() is not None:
                raise BenchmarkError(f"A worker exited with status {process.returncode}:\n{tail(self.log)}")

    def tree(self) -> list[psutil.Process]:
        roots = [psutil.Process(process.pid) for process in self.processes if process.poll() is None]
        return [member for root in roots for member in (root, *root.children(recursive=True))]

    def send(self, number: int) -> None:
        for member in self.tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def memory_mb(self) -> float:
        """Proportional set size, which counts a shared page once. Only Linux reports it."""
        return self._total(lambda process: process.memory_full_info().pss) / 2**20

    def wait_until_idle(self) -> None:
        """Return once start-up is over: in half a second, the whole tree used under a tenth of a core."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            before = self._cpu_seconds()
            time.sleep(0.5)
            self.check_alive()
            if abs(self._cpu_seconds() - before) < 0.05:
                return
        raise BenchmarkError(f"The workers never became idle:\n{tail(self.log)}")

    def stop(self) -> None:
        tree = self.tree()
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE_SECONDS)
        for member in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        for process in self.processes:
            process.wait()

    def _cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:2]))

    def _total(self, read) -> float:
        total = 0
        for process in self.tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += read(process)
        return total
