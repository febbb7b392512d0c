"""Blocked jobs mostly move on when another job ends. These duties cover time passing, and whatever that missed."""

from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import dependencies, limits
from jobmaster.store.wakeups import Topic


def _sweep_dependencies(turn: Turn) -> float | None:
    turn.bookmark = dependencies.sweep(turn.cluster.database, turn.bookmark or 0)
    return _BETWEEN_PAGES if turn.bookmark else None


# The sweep never ends while jobs wait, so it goes gently.
_BETWEEN_PAGES = 0.2

LINES = Duty("limits", lambda turn: limits.move_lines(turn.cluster), topics=(Topic.LINES,))
DEPENDENCIES = Duty("dependencies", _sweep_dependencies)
