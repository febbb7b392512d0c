"""A thread that talks to the database for the supervisor, so that a hung database delays no timeout."""

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from jobmaster.process.connections import ThreadConnections
from jobmaster.worker.event_loop import EventLoop

T = TypeVar("T")
_Errand = tuple[Callable[[], Any], Callable[[Any], None], Callable[[], None]]


class DatabaseThread:
    def __init__(self, purpose: str, loop: EventLoop) -> None:
        self.errands = 0
        self._loop = loop
        self._queue: SimpleQueue[_Errand | None] = SimpleQueue()
        threading.Thread(target=self._run, args=[purpose], name=f"jobmaster {purpose}", daemon=True).start()

    def ask(self, work: Callable[[], T], on_done: Callable[[T], None], on_failure: Callable[[], None]) -> None:
        """Errands run in order. One of the two callbacks follows on the main thread, `on_failure` after a pause."""
        self.errands += 1
        self._queue.put((work, on_done, on_failure))

    def dismiss(self) -> None:
        self._queue.put(None)

    def _run(self, purpose: str) -> None:
        own = ThreadConnections(purpose)
        while errand := self._queue.get():
            work, on_done, on_failure = errand
            try:
                with own.guard():
                    answer: Callable[[], None] = partial(on_done, work())
            except Exception:
                time.sleep(own.pause)
                answer = on_failure
            self._loop.post(partial(self._deliver, answer))
        own.close()

    def _deliver(self, answer: Callable[[], None]) -> None:
        self.errands -= 1
        answer()
