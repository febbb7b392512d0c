"""A worker's runners as processes: starting them, keeping the idle ones for any lane, and ending those not needed.

When the host or the database has no more to give, a ceiling comes down on their number, and then rises by itself.
"""

import errno
import math
import os
import resource
import time
from collections.abc import Callable
from contextlib import suppress

from jobmaster.process.troubles import Troubles
from jobmaster.values.attempts import Ending
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.pool.interface import Handle, is_busy
from jobmaster.worker.pool.runner_process import RunnerOwner

_IDLE_LIFETIME = 60.0
# Beyond the cap, an idle runner is kept only long enough for the next lane's turn.
_SURPLUS_LIFETIME = 1.0
_RISE_INTERVAL = 2.0
_NO_CEILING = 100_000
_DESCRIPTORS_A_RUNNER = 3
# Left for the worker's own connections: without them it would lose its lease.
_SPARE_DESCRIPTORS = 64

_MESSAGES = {
    "out_of_processes": "The worker cannot start another runner, so it runs fewer jobs at once.",
    "out_of_descriptors": "The worker is short of file descriptors, and runs fewer jobs. Raise its limit.",
    "out_of_connections": "The database has no connection to spare, so fewer jobs run at once. Lower MAX_PROCESSES.",
}


class Runners:
    def __init__(self, new_runner: Callable[[RunnerOwner, RunnerKind], Handle], troubles: Troubles) -> None:
        self.all: list[Handle] = []
        self.ceiling = _NO_CEILING
        # The one that worked last is at the end, and is lent first, so that the others grow old.
        self._idle: list[Handle] = []
        self._new_runner = new_runner
        self._troubles = troubles
        self._warm = 0
        self._cap = _NO_CEILING
        self._rise_at = math.inf

    def lend(self, owner: RunnerOwner, kind: RunnerKind) -> Handle | None:
        """An idle runner, or else a new one if it can be had, if need be in place of an idle one of another kind."""
        for runner in reversed(self._idle):
            if runner.kind == kind:
                self._idle.remove(runner)
                runner.owner = owner
                return runner
        if self._idle and len(self.all) >= min(self._cap, self.ceiling):
            self._retire(self._idle[0])
        return self._start(owner, kind)

    def put_back(self, runner: Handle) -> None:
        self._idle.insert(len(self._idle) if runner.is_available else 0, runner)

    def keep_warm(self, count: int, owner: RunnerOwner) -> None:
        self._warm = count
        while len(self.all) < count and (runner := self._start(owner, RunnerKind.EXCLUSIVE)):
            self.put_back(runner)

    def _start(self, owner: RunnerOwner, kind: RunnerKind) -> Handle | None:
        if len(self.all) >= self.ceiling:
            return None
        try:
            if self.all:
                _require_spare_descriptors()
            self.all.append(self._new_runner(owner, kind))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._lower_ceiling(len(self.all), "out_of_descriptors")
            else:
                self._lower_ceiling(len(self.all), "out_of_processes", f"{error.strerror}.")
            return None
        return self.all[-1]

    def run_out_of_connections(self) -> None:
        """Each time is one connection too many, and an idle runner may be holding one."""
        for runner in list(self._idle):
            self._retire(runner)
        busy = sum(map(is_busy, self.all))
        self._lower_ceiling(max(1, min(self.ceiling, busy) - 1), "out_of_connections")

    def _lower_ceiling(self, ceiling: int, code: str, cause: str = "") -> None:
        self.ceiling, self._rise_at = min(self.ceiling, ceiling), time.monotonic() + _RISE_INTERVAL
        self._troubles.note(code, f"{_MESSAGES[code]} {cause}".strip())

    def police(self, now: float) -> None:
        for runner in list(self.all):
            runner.police(now)
        if dead := [runner for runner in self.all if runner.is_dead]:
            self.all = [runner for runner in self.all if not runner.is_dead]
            self._idle = [runner for runner in self._idle if not runner.is_dead]
            if causes := [runner.start_error for runner in dead if runner.start_error]:
                self._lower_ceiling(len(self.all), "out_of_processes", causes[0])
        if now >= self._rise_at:
            self.ceiling = min(self.ceiling + 1 + self.ceiling // 4, _NO_CEILING)
            self._rise_at = now + _RISE_INTERVAL if self.ceiling < _NO_CEILING else math.inf

    def retire_idle(self, now: float, cap: int) -> None:
        self._cap = cap
        for runner in list(self._idle):
            count, idle_for = len(self.all), now - runner.active_at
            lifetime = _SURPLUS_LIFETIME if count > cap else _IDLE_LIFETIME if count > self._warm else math.inf
            if count > self.ceiling or idle_for > lifetime:
                self._retire(runner)

    def interrupt_jobs(self, why: str) -> float:
        """Returns the longest that one of them may take to stop."""
        for runner in list(self.all):
            runner.stop(None, Ending.INTERRUPTED, why)
        return max([claim.job.stop_grace for runner in self.all for claim in runner.jobs], default=0)

    def kill(self) -> None:
        for runner in list(self.all):
            runner.kill()

    def dismiss(self) -> None:
        """Those that still have a job are killed."""
        for runner in list(self.all):
            if runner.jobs:
                runner.kill()
            else:
                runner.dismiss()

    def _retire(self, runner: Handle) -> None:
        self._idle.remove(runner)
        self.all.remove(runner)
        runner.dismiss()


def allow_descriptors_for(runners: int) -> None:
    """Raise this process's soft limit, which is often far below the hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = runners * _DESCRIPTORS_A_RUNNER + 4 * _SPARE_DESCRIPTORS
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def _require_spare_descriptors() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    with suppress(FileNotFoundError, PermissionError):
        if 0 <= limit < len(os.listdir("/dev/fd")) + min(_SPARE_DESCRIPTORS, limit // 4):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
