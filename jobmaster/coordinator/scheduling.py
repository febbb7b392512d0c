from jobmaster.conf import get_settings
from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import declarations, firing
from jobmaster.store.wakeups import Topic


def _fire(turn: Turn) -> float | None:
    return firing.fire_due(turn.cluster) if get_settings().cron.enabled else None


def _apply_code(turn: Turn) -> None:
    # A migrating cluster's schedules are declared in its target.
    if get_settings().cron.enabled and not turn.cluster.is_migrating:
        declarations.apply(turn.cluster)
        if turn.may_judge:
            declarations.retire_undeclared(turn.cluster)


def _follow_zone(turn: Turn) -> float | None:
    zone, after = turn.bookmark or (None, None)
    if not get_settings().cron.enabled or (zone == turn.cluster.time_zone and after is None):
        return None
    after = firing.follow_cluster_zone(turn.cluster, after if zone == turn.cluster.time_zone else None)
    turn.bookmark = turn.cluster.time_zone, after
    return 0 if after else None


def _retry_quarantined(turn: Turn) -> float | None:
    if get_settings().cron.enabled:
        turn.bookmark = firing.retry_quarantined(turn.cluster, turn.bookmark)
    return 0 if turn.bookmark else None


FIRING = Duty("schedules", _fire, topics=(Topic.SCHEDULES,))
CODE_SCHEDULES = Duty("code schedules", _apply_code, topics=(Topic.DECLARATIONS,), polls=5)
TIME_ZONE = Duty("time zone", _follow_zone)
QUARANTINE = Duty("quarantine", _retry_quarantined, polls=10)
