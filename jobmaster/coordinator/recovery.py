from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store.recover import recover


def _run(turn: Turn) -> float | None:
    return 0 if turn.may_judge and recover(turn.cluster) else None


RECOVERY = Duty("recovery", _run)
