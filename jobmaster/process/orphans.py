"""In a container the worker is often PID 1, and so inherits every process whose parent has died."""

import os
from contextlib import suppress


def reap() -> dict[int, int]:
    """Collect each child that has ended, so that it is no zombie. Returns their exit codes by pid."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes
