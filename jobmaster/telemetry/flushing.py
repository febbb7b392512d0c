"""Sending off what the observers and log listeners still hold, within a bound that not all of them would keep."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from jobmaster.telemetry import listeners, observers

_IN_PASSING = 2.0
# A receiver that does not answer may hold up one job in this many seconds, not each.
_REST = 60.0
_resting_until = 0.0


def flush(seconds: float) -> bool:
    """Returns whether there was time enough."""
    deadline = time.monotonic() + seconds
    threads = []
    for observer in observers.active():
        thread = threading.Thread(target=_run, args=[partial(observer.flush, seconds)], daemon=True)
        # The host may have no thread to spare.
        with suppress(RuntimeError):
            thread.start()
            threads.append(thread)
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    listeners.wait_until_empty(deadline)
    return time.monotonic() < deadline


def flush_in_passing() -> None:
    """After a failure, which must not be lost if the process is killed next."""
    global _resting_until
    if time.monotonic() >= _resting_until and not flush(_IN_PASSING):
        _resting_until = time.monotonic() + _REST


def _run(work: Callable[[], None]) -> None:
    with observers.harmless():
        work()
