"""Imported by a coordinator, this kills it after it has written its occurrences and before it commits."""

import os
import signal

from jobmaster.store.schedules.occurrences import Occurrences

_insert = Occurrences._insert


def insert_and_die(self, rows):
    _insert(self, rows)
    os.kill(os.getpid(), signal.SIGKILL)


Occurrences._insert = insert_and_die
