"""The parent of all runners: a copy of the worker taken when Django was loaded and before any thread or connection.

Forking it makes a runner in a few milliseconds, with most memory shared. When the supervisor goes, however it goes, the
control socket closes, and the fork server kills every runner's process group.
"""

import errno
import gc
import os
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from jobmaster.process.connections import close_everything
from jobmaster.worker.runner.main import Runner

_NUMBER = struct.Struct("=q")
_EXIT = struct.Struct("=qq")
# In place of an exit code, plus the number of the error.
FORK_FAILED = 256


class ForkServerDied(Exception):
    pass


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class ForkServer:
    def __init__(self) -> None:
        close_everything()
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
            _exit_after(lambda: _serve(theirs))
        theirs.close()

    def spawn(self, number: int, messages: socket.socket, tickets: socket.socket) -> None:
        """Ask for a runner on these sockets. It says when it is ready. Raises OSError if too many are asked for."""
        try:
            socket.send_fds(self.control, [_NUMBER.pack(number)], [messages.fileno(), tickets.fileno()])
        except ConnectionError:
            raise ForkServerDied from None

    def read_exit(self) -> tuple[int, int]:
        """When `control` is readable: the number of a runner that has ended, and its exit code or negated signal."""
        with suppress(ConnectionError):
            if data := self.control.recv(_EXIT.size):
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
        traceback.print_exc()
        code = 1
    finally:
        _flush_output()
        os._exit(code)


def _serve(control: socket.socket) -> None:
    os.setsid()
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    # A service manager signals every process at once, but only the supervisor decides when a job stops. A handler
    # and not SIG_IGN, which the programs that a job starts would inherit.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    # What a job prints must not be lost with its buffer when the runner is killed.
    with suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    runners: dict[int, int] = {}
    try:
        while True:
            readable = select.select([control, wake], [], [])[0]
            if wake in readable:
                wake.recv(4096)
                _reap(control, runners)
            if control in readable:
                request, descriptors, _, _ = socket.recv_fds(control, _NUMBER.size, 2)
                if not request:
                    return
                (number,), sockets = _NUMBER.unpack(request), [socket.socket(fileno=one) for one in descriptors]
                try:
                    if len(sockets) < 2:
                        raise OSError(errno.EMFILE, "The kernel drops the descriptors that there is no room for.")
                    runners[_fork_runner(sockets[0], sockets[1], [control, wake, waker])] = number
                except OSError as error:
                    control.sendall(_EXIT.pack(number, FORK_FAILED + (error.errno or 0)))
                for sock in sockets:
                    sock.close()
    finally:
        for pid in runners:
            os.kill(pid, signal.SIGKILL)
            kill_group(pid)
        for pid in runners:
            os.waitpid(pid, 0)


def _fork_runner(messages: socket.socket, tickets: socket.socket, not_its_own: list[socket.socket]) -> int:
    def run() -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in not_its_own:
            inherited.close()
        for own in (messages, tickets):
            own.set_inheritable(False)
            own.setblocking(True)
        Runner(messages, tickets).serve()

    return os.fork() or _exit_after(run)


def _reap(control: socket.socket, runners: dict[int, int]) -> None:
    while runners and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        if pid in runners:
            # Whatever its jobs started goes with it.
            kill_group(pid)
            control.sendall(_EXIT.pack(runners.pop(pid), os.waitstatus_to_exitcode(status)))
