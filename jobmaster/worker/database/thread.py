"""A thread that talks to the database for the supervisor, so that a hung database delays no timeout."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from jobmaster.process.connections import ThreadConnections
from jobmaster.worker.event_loop import EventLoop

T = TypeVar("T")


class _Errand(NamedTuple):
    task: str
    work: Callable[[], Any]
    on_done: Callable[[Any], None]
    on_failure: Callable[[], None]


class DatabaseThread:
    def __init__(self, purpose: str, loop: EventLoop, on_error: Callable[[str, Exception, int], None]) -> None:
        """`on_error` is told of each task that fails, with the error and how often in a row it has failed."""
        self.errands = 0
        self._loop = loop
        self._on_error = on_error
        self._waiting: deque[_Errand] = deque()
        # True for each errand, and then False.
        self._goes_on: SimpleQueue[bool] = SimpleQueue()
        threading.Thread(target=self._run, args=[purpose], name=f"jobmaster {purpose}", daemon=True).start()

    def ask(
        self,
        task: str,
        work: Callable[[], T],
        on_done: Callable[[T], None],
        on_failure: Callable[[], None],
        *,
        first: bool = False,
    ) -> None:
        """Errands run in order, unless one is to go `first`. `task` completes the sentence "It cannot ...".

        One of the two callbacks follows on the main thread, `on_failure` after a pause.
        """
        self.errands += 1
        (self._waiting.appendleft if first else self._waiting.append)(_Errand(task, work, on_done, on_failure))
        self._goes_on.put(True)

    def dismiss(self) -> None:
        self._goes_on.put(False)

    def _run(self, purpose: str) -> None:
        own = ThreadConnections(purpose)
        failures: dict[str, int] = {}
        while self._goes_on.get():
            errand = self._waiting.popleft()
            try:
                with own.guard():
                    answer: Callable[[], None] = partial(errand.on_done, errand.work())
                failures.pop(errand.task, None)
            except Exception as error:
                failures[errand.task] = failures.get(errand.task, 0) + 1
                self._loop.post(partial(self._on_error, errand.task, error, failures[errand.task]))
                time.sleep(own.pause)
                answer = errand.on_failure
            self._loop.post(partial(self._deliver, answer))
        own.close()

    def _deliver(self, answer: Callable[[], None]) -> None:
        self.errands -= 1
        answer()
