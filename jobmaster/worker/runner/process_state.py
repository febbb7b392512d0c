"""What a job can change in its process to the harm of the next, and putting it back."""

import _signal  # type: ignore[import-not-found]
import decimal
import logging
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial, wraps
from itertools import takewhile
from types import ModuleType
from typing import Any

from jobmaster.worker.runner.kill_timer import SPARE_TIMERS
from jobmaster.worker.runner.protocol import STOP_SIGNAL, TIMEOUT_SIGNAL

_SIGNALS = (
    *(TIMEOUT_SIGNAL, STOP_SIGNAL, signal.SIGTERM, signal.SIGINT),
    *(signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE),
)
# What only a call can change is costly to read, so these calls are listened for.
_SETTERS = {
    os: ("chdir", "fchdir", "umask"),
    _signal: ("alarm", "setitimer", "signal", "pthread_sigmask"),
    socket: ("setdefaulttimeout",),
    sys: ("setrecursionlimit",),
}
# C code makes them unheard. So all is read after a job of this many seconds, beside which that costs little.
_WORTH_A_FULL_LOOK = 100e-6
_heard: set[str] = set()
# Calls that modules have made as they were imported, and that later jobs will need as much as this one.
_lasting: list[Callable[[], object]] = []


def listen_for_changes() -> None:
    """Once, before runners are forked."""
    plain = {name: getattr(module, name) for module, names in _SETTERS.items() for name in names}
    noisy = {name: _noisy(setter) for name, setter in plain.items()}
    # Every module, because of `from os import chdir`. Plain ones only: others may load lazily, or have no namespace.
    for names in [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]:
        for name, setter in plain.items():
            if names.get(name) is setter:
                names[name] = noisy[name]
    os.supports_fd.add(os.chdir)


def _noisy(setter: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(setter)
    def call(*args: Any, **kwargs: Any) -> Any:
        _heard.add(setter.__name__)
        answer = setter(*args, **kwargs)
        if _may_last(setter.__name__, args) and _is_importing():
            _lasting.append(partial(setter, *args, **kwargs))
        return answer

    return call


def _may_last(setter: str, args: tuple[Any, ...]) -> bool:
    """Not the handlers of the signals that stop a job or a runner, or that tell of its children."""
    if setter == "signal":
        return args[0] in (signal.SIGALRM, signal.SIGPIPE)
    return setter in ("setdefaulttimeout", "setrecursionlimit")


class ProcessState:
    def __init__(self) -> None:
        self._environment = _Environment()
        self._decimals = decimal.getcontext()
        self._root_handlers = list(logging.root.handlers)
        self._attributes = self._read_attributes()
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._settings = _read_settings()
        _lasting.clear()

    def restore(self, seconds_run: float) -> bool:
        """Returns whether that worked. If not, the next job needs a new process."""
        try:
            is_clean = self._read_attributes() == self._attributes or self._restore_attributes()
            if _heard or seconds_run > _WORTH_A_FULL_LOOK:
                is_clean &= self._restore_settings()
            if self._environment.originals:
                self._environment.restore()
            return is_clean and not ((sys.stdout and sys.stdout.closed) or (sys.stderr and sys.stderr.closed))
        except (OSError, ValueError):
            # The directory is gone, or a stream is detached.
            return False

    def _read_attributes(self) -> tuple[Any, ...]:
        root, decimals = logging.root, self._decimals
        has_its_handlers = root.handlers == self._root_handlers
        return (
            sys.stdin,
            sys.stdout,
            sys.stderr,
            decimals.prec,
            decimals.rounding,
            root.level,
            root.manager.disable,
            has_its_handlers,
        )

    def _restore_attributes(self) -> bool:
        root, decimals = logging.root, self._decimals
        sys.stdin, sys.stdout, sys.stderr, decimals.prec, decimals.rounding, level, disabled, _ = self._attributes
        root.setLevel(level)
        logging.disable(disabled)
        # Whatever removes a handler, as `dictConfig` does, may have changed any logger.
        has_every_handler = all(handler in root.handlers for handler in self._root_handlers)
        root.handlers = list(self._root_handlers)
        return has_every_handler

    def _restore_settings(self) -> bool:
        for timer in SPARE_TIMERS:
            signal.setitimer(timer, 0)
        os.umask(self._umask)
        if not (is_clean := _read_settings() == self._settings):
            # The mask is not put back: a signal that waits behind it could end the process before its outcome is sent.
            directory, timeout, depth, _mask, *handlers = self._settings
            socket.setdefaulttimeout(timeout)
            sys.setrecursionlimit(depth)
            for number, handler in zip(_SIGNALS, handlers, strict=True):
                if handler is not None:
                    _signal.signal(number, handler)
            if directory:
                os.chdir(directory)
            is_clean = _read_settings() == self._settings
        if _lasting:
            while _lasting:
                _lasting.pop(0)()
            self._settings = _read_settings()
        _heard.clear()
        return is_clean


def _read_settings() -> tuple[Any, ...]:
    try:
        directory = os.getcwd()
    except OSError:
        # It has been removed, as an old release's may be.
        directory = None
    # The module `signal` would turn each answer into an enum, at many times the cost.
    mask, handlers = _signal.pthread_sigmask(_signal.SIG_BLOCK, ()), map(_signal.getsignal, _SIGNALS)
    return directory, socket.getdefaulttimeout(), sys.getrecursionlimit(), mask, *handlers


class _Environment:
    """Hears of changes to `os.environ`, since a container may have too many variables to compare."""

    def __init__(self) -> None:
        self.originals: dict[str, str | None] = {}
        note, plain = self._note, type(os.environ)

        class Environ(plain):  # type: ignore[misc, valid-type]
            def __setitem__(self, name: str, value: str) -> None:
                note(name)
                super().__setitem__(name, value)

            def __delitem__(self, name: str) -> None:
                note(name)
                super().__delitem__(name)

        os.environ.__class__ = Environ

    def _note(self, name: str) -> None:
        # What a module sets as it is imported stays, as the module does.
        if name not in self.originals and not _is_importing():
            self.originals[name] = os.environ.get(name)

    def restore(self) -> None:
        for name, value in list(self.originals.items()):
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if "TZ" in self.originals:
            time.tzset()
        self.originals.clear()


def _is_importing() -> bool:
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.endswith(".exec_module") for name in takewhile("Attempt.run".__ne__, callers))
