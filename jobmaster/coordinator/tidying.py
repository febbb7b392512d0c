from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import limits, workers


def _run(turn: Turn) -> float | None:
    workers.forget_vanished(turn.cluster)
    return 0 if limits.forget_expired_starts(turn.cluster.database) else None


TIDYING = Duty("tidying", _run, polls=30)
