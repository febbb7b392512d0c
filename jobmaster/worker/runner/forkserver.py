"""The parent of all runners: a copy of the worker taken when Django was loaded and before any thread or connection.

Forking it makes a runner in a few milliseconds, with most memory shared. When the supervisor goes, however it goes, the
control socket closes, and the fork server kills every runner's process group. It tells of a runner's end only when
the statements that the runner left on a database have ended too.
"""

import errno
import gc
import logging
import os
import platform
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from jobmaster.process.connections import close_everything
from jobmaster.telemetry import processes
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.runner.backends import Backends, end_statements
from jobmaster.worker.runner.main import Runner
from jobmaster.worker.runner.process_state import listen_for_changes
from jobmaster.worker.runner.shared.coroutines import CoroutineRunner
from jobmaster.worker.runner.shared.threads import ThreadRunner
from jobmaster.worker.runner.steps import shutdown

logger = logging.getLogger("jobmaster")

# A runner's number, and the place of its kind in `_RUNNERS`.
_REQUEST = struct.Struct("=qq")
_RUNNERS: dict[RunnerKind, Callable[..., Runner | ThreadRunner | CoroutineRunner]] = {
    RunnerKind.EXCLUSIVE: Runner,
    RunnerKind.THREADS: ThreadRunner,
    RunnerKind.COROUTINES: CoroutineRunner,
}
_EXIT = struct.Struct("=qq")
# In place of an exit code, plus the number of the error.
FORK_FAILED = 256
# How long to keep trying to end the statements of a dead runner.
_PATIENCE, _PATIENCE_AT_EXIT = 30.0, 2.0


class ForkServerDied(Exception):
    pass


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class ForkServer:
    def __init__(self) -> None:
        close_everything()
        shutdown.share()
        processes.before_fork()
        _flush_output()
        # The collector writes to every object that it visits, which would copy the shared pages.
        gc.collect()
        gc.freeze()
        self.control, theirs = socket.socketpair()
        # Whatever the project has told socket.setdefaulttimeout().
        self.control.setblocking(False)
        theirs.setblocking(True)
        self._pid = os.fork()
        if not self._pid:
            self.control.close()
            _exit_after(lambda: _Server(theirs).serve())
        theirs.close()
        processes.after_fork()
        # The runners that have been asked for, and are not known to have ended.
        self.runners = 0

    def spawn(self, number: int, kind: RunnerKind, messages: socket.socket, tickets: socket.socket) -> None:
        """Ask for a runner on these sockets. It says when it is ready. Raises OSError if too many are asked for."""
        try:
            request = _REQUEST.pack(number, list(_RUNNERS).index(kind))
            socket.send_fds(self.control, [request], [messages.fileno(), tickets.fileno()])
        except ConnectionError:
            raise ForkServerDied from None
        self.runners += 1

    def read_exit(self) -> tuple[int, int]:
        """When `control` is readable: the number of a runner that has ended, and its exit code or negated signal."""
        with suppress(ConnectionError):
            if data := self.control.recv(_EXIT.size):
                self.runners -= 1
                return _EXIT.unpack(data)
        raise ForkServerDied

    def close(self) -> None:
        self.control.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGCONT)
            os.waitpid(self._pid, 0)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A child must never return into its parent's code."""
    code = 0
    try:
        work()
    except ConnectionError:
        pass
    except BaseException:
        logger.exception("A process of the worker has ended with an error.")
        code = 1
    finally:
        _flush_output()
        os._exit(code)


class _Child(NamedTuple):
    number: int
    backends: Backends
    # Set for the process that ends the statements of a dead runner: how that runner ended.
    exit_code: int | None = None


class _Server:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._wake, self._waker = socket.socketpair()
        self._children: dict[int, _Child] = {}

    def serve(self) -> None:
        os.setsid()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        # A service manager signals every process at once, but only the supervisor decides when a job stops. A handler
        # and not SIG_IGN, which the programs that a job starts would inherit.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        # What a job prints must not be lost with its buffer when the runner is killed.
        with suppress(AttributeError):
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        listen_for_changes()
        if platform.system() == "Darwin":
            # There, libpq's search for Kerberos credentials crashes a forked process. OPTIONS take precedence.
            os.environ.setdefault("PGGSSENCMODE", "disable")
        try:
            while True:
                readable = select.select([self._control, self._wake], [], [])[0]
                if self._wake in readable:
                    self._wake.recv(4096)
                    self._reap()
                if self._control in readable:
                    request, descriptors, _, _ = socket.recv_fds(self._control, _REQUEST.size, 2)
                    if not request:
                        return
                    number, kind = _REQUEST.unpack(request)
                    self._start_runner(number, list(_RUNNERS)[kind], [socket.socket(fileno=one) for one in descriptors])
        finally:
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)
                kill_group(pid)
            for pid in self._children:
                os.waitpid(pid, 0)
            end_statements([child.backends for child in self._children.values()], _PATIENCE_AT_EXIT)

    def _start_runner(self, number: int, kind: RunnerKind, sockets: list[socket.socket]) -> None:
        def run() -> None:
            for own in sockets:
                own.set_inheritable(False)
                own.setblocking(True)
            _RUNNERS[kind](sockets[0], sockets[1], backends).serve()

        try:
            if len(sockets) < 2:
                raise OSError(errno.EMFILE, "The kernel drops the descriptors that there is no room for.")
            backends = Backends()
            self._children[self._fork(run)] = _Child(number, backends)
        except OSError as error:
            self._control.sendall(_EXIT.pack(number, FORK_FAILED + (error.errno or 0)))
        for sock in sockets:
            sock.close()

    def _fork(self, work: Callable[[], None]) -> int:
        def run() -> None:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, self._wake, self._waker):
                inherited.close()
            work()

        return os.fork() or _exit_after(run)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            if not (child := self._children.pop(pid, None)):
                continue
            if child.exit_code is None:
                # Whatever its jobs started goes with it.
                kill_group(pid)
                child = child._replace(exit_code=os.waitstatus_to_exitcode(status))
                if child.backends.aliases_at_work:
                    # In a child, since this process must have no thread or connection, and may wait for nothing.
                    with suppress(OSError):
                        self._children[self._fork(partial(end_statements, [child.backends], _PATIENCE))] = child
                        continue
            self._control.sendall(_EXIT.pack(child.number, child.exit_code))
