"""Imported by a coordinator, this kills it after it has deleted its third batch and before it commits."""

import itertools
import os
import signal

from jobmaster.store.moves import deletion

_remove, _batches = deletion.remove, itertools.count(1)


def remove_and_die(*arguments):
    _remove(*arguments)
    if next(_batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)


deletion.remove = remove_and_die
