from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import folding


def _fold(turn: Turn) -> float | None:
    return 0 if folding.fold(turn.cluster) else None


def _forget(turn: Turn) -> float | None:
    return 0 if folding.forget_old(turn.cluster) else None


FOLDING = Duty("statistics", _fold, polls=5, in_archived_clusters=True)
OLD_STATISTICS = Duty("old statistics", _forget, polls=60, in_archived_clusters=True)
