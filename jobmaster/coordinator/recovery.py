from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store.recover import recover


def _run(turn: Turn) -> float | None:
    return 0 if turn.may_judge and recover(turn.cluster) else None


# It has waited a whole lease by then, so a few polls more hardly matter.
RECOVERY = Duty("recovery", _run, polls=5)
