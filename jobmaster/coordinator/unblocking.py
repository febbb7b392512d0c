"""Blocked jobs mostly move on when another job ends. These duties cover time passing, and whatever that missed."""

from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import dependencies, lines
from jobmaster.store.wakeups import Topic

# A sweep begins again for as long as jobs wait, so it goes gently.
_BETWEEN_PAGES = 0.2


def _sweep_dependencies(turn: Turn) -> float | None:
    turn.bookmark = dependencies.sweep(turn.cluster.database, turn.bookmark or 0)
    return _BETWEEN_PAGES if turn.bookmark else None


def _find_unwatched_lines(turn: Turn) -> float | None:
    turn.bookmark = lines.find_unwatched(turn.cluster, turn.bookmark or "")
    return _BETWEEN_PAGES if turn.bookmark else None


LINES = Duty("limits", lambda turn: lines.move_due(turn.cluster), topics=(Topic.LINES,))
UNWATCHED_LINES = Duty("unwatched limits", _find_unwatched_lines, polls=10)
DEPENDENCIES = Duty("dependencies", _sweep_dependencies, polls=5)
