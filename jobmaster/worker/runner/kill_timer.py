"""A kernel timer that kills this process after a given time, whatever it or its supervisor is doing."""

import ctypes
import os
import signal
import sys
import time
from functools import partial

_TIMER_ABSTIME = 1
# Setting the timer for every short job would be wasted: one that is this little early will do.
_CLOSE_ENOUGH = 0.1
# macOS refuses more, which is over three years.
_LONGEST_ALARM = 100_000_000

# The interval timers that this does not use.
SPARE_TIMERS = (signal.ITIMER_VIRTUAL, signal.ITIMER_PROF, *([signal.ITIMER_REAL] if sys.platform == "linux" else []))


class _SignalEvent(ctypes.Structure):
    _fields_ = (("value", ctypes.c_void_p), ("number", ctypes.c_int), ("rest", ctypes.c_int * 16))


class KillTimer:
    """Linux sends SIGKILL. Elsewhere it is SIGALRM, which a job could handle or ignore."""

    def __init__(self) -> None:
        self._deadline = 0.0
        if sys.platform == "linux":
            # Unlike the monotonic clock, this one goes on while the host is suspended, as the database's does.
            self._now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
            self._libc = ctypes.CDLL("librt.so.1", use_errno=True)
            self._timer = ctypes.c_void_p()
            event = _SignalEvent(number=signal.SIGKILL)
            if self._libc.timer_create(time.CLOCK_BOOTTIME, ctypes.byref(event), ctypes.byref(self._timer)):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def set_for_idling(self, seconds: float) -> None:
        """Turn it off if it could go off in about that long. If not, it may well suit the next job as it is."""
        if sys.platform != "linux" or self._deadline < self._now() + 2 * seconds:
            self.set(0)

    def set(self, seconds: float) -> None:
        """Zero turns it off."""
        if sys.platform == "linux":
            deadline = seconds and self._now() + seconds
            if not 0 <= deadline - self._deadline < _CLOSE_ENOUGH:
                self._deadline = deadline
                when = (ctypes.c_long * 4)(0, 0, min(int(deadline), 2**31 - 1), int(deadline % 1 * 1e9))
                self._libc.timer_settime(self._timer, _TIMER_ABSTIME, when, None)
        else:
            # Each time, because the last job may have set an alarm of its own.
            signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_ALARM))
