"""Imported by a coordinator, this kills it after it has deleted its third batch and before it commits."""

import itertools
import os
import signal

from jobmaster.store import removal

_remove, _batches = removal.remove, itertools.count(1)


def remove_and_die(*arguments):
    _remove(*arguments)
    if next(_batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)


removal.remove = remove_and_die
