"""The supervisor's event loop. All its state belongs to the main thread; other threads post calls to it."""

import selectors
import signal
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._posted: deque[Callable[[], None]] = deque()
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self.watch(self._wake, self._drain_wake)

    def post(self, call: Callable[[], None]) -> None:
        """From any thread. Calls from one thread run in the order in which they were posted."""
        self._posted.append(call)
        with suppress(OSError):
            self._waker.send(b"\0")

    def watch(self, sock: socket.socket, on_ready: Callable[[], None], *, for_writing: bool = False) -> None:
        self.forget(sock)
        self._selector.register(sock, selectors.EVENT_READ | selectors.EVENT_WRITE * for_writing, on_ready)

    def forget(self, sock: socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(sock)

    def turn(self, timeout: float) -> None:
        for key, _ in self._selector.select(max(timeout, 0)):
            key.data()
        while self._posted:
            self._posted.popleft()()

    def _drain_wake(self) -> None:
        self._wake.recv(4096)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        self._selector.close()
        self._wake.close()
        self._waker.close()
