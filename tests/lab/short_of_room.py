"""A host on which no runner can be forked until the gate "room" opens, and whose runners soon count as idle."""

import errno
import os

from jobmaster.worker.runner import main
from tests.lab.ledger import Ledger

_fork, _supervisor = os.fork, os.getpid()


def fork():
    if os.getpid() != _supervisor and not (Ledger().folder / "gate-room").exists():
        Ledger().write("refused")
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return _fork()


if "LAB_SETTINGS" in os.environ:
    os.fork, main.IDLE_CONNECTION_LIFETIME = fork, 1
