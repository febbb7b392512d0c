"""Imported by a coordinator, this kills it after the step of a move that LAB_DIES_AFTER names, as in "job copy"."""

import os
import signal

from django.db import transaction

from jobmaster.store.moves import protocol

_KIND, _STEP = os.environ["LAB_DIES_AFTER"].split()
_step = getattr(protocol, _STEP)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def step_and_die(*arguments):
    result = _step(*arguments)
    move = result if _STEP == "freeze" else arguments[-1]
    if move.model_name == _KIND:
        # The first step is part of its caller's transaction.
        transaction.on_commit(_die)
    return result


setattr(protocol, _STEP, step_and_die)
