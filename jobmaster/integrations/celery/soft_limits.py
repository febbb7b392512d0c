"""`soft_time_limit`: an exception in the task, which may catch it and go on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery.exceptions import SoftTimeLimitExceeded

# A task may use SIGALRM for itself. This one is ignored by default, so it does no harm if it comes late.
_SIGNAL = signal.SIGURG


@contextmanager
def soft_limit(seconds: float) -> Iterator[None]:
    def on_signal(*_: object) -> None:
        if is_due.is_set():
            is_due.clear()
            raise SoftTimeLimitExceeded

    def ring(thread: int) -> None:
        is_due.set()
        signal.pthread_kill(thread, _SIGNAL)

    is_due, timer = threading.Event(), threading.Timer(seconds, ring, [threading.get_ident()])
    timer.daemon = True
    earlier = signal.signal(_SIGNAL, on_signal)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(_SIGNAL, earlier)
