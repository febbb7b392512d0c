"""A kernel timer that kills this process at a given time, whatever it or its supervisor is doing."""

import ctypes
import os
import signal
import sys
import time

_TIMER_ABSTIME = 1
# Setting the timer for every short job would be wasted: one that is this little early will do.
_CLOSE_ENOUGH = 0.1


class _SignalEvent(ctypes.Structure):
    _fields_ = (("value", ctypes.c_void_p), ("number", ctypes.c_int), ("rest", ctypes.c_int * 16))


class KillTimer:
    """Linux sends SIGKILL. Elsewhere it is SIGALRM, which a job could handle or ignore."""

    def __init__(self) -> None:
        self._deadline = 0.0
        if sys.platform == "linux":
            self._libc = ctypes.CDLL("librt.so.1", use_errno=True)
            self._timer = ctypes.c_void_p()
            event = _SignalEvent(number=signal.SIGKILL)
            if self._libc.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer)):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def set(self, deadline: float) -> None:
        """On the monotonic clock. Zero turns it off."""
        if 0 <= deadline - self._deadline < _CLOSE_ENOUGH:
            return
        self._deadline = deadline
        if sys.platform == "linux":
            when = (ctypes.c_long * 4)(0, 0, int(deadline), int(deadline % 1 * 1e9))
            self._libc.timer_settime(self._timer, _TIMER_ABSTIME, when, None)
        else:
            signal.setitimer(signal.ITIMER_REAL, deadline and max(deadline - time.monotonic(), 1e-6))
