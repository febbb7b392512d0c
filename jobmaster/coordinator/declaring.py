"""Every worker declares its code schedules, whether or not it coordinates."""

from jobmaster.conf import get_settings
from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import declarations


def _run(turn: Turn) -> float:
    declarations.declare(turn.cluster)
    return get_settings().worker.heartbeat_interval.total_seconds()


DECLARING = Duty("declaring", _run, polls=15)
