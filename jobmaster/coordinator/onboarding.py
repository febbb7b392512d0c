from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store.onboard import onboard


def _run(turn: Turn) -> float | None:
    # A migrating cluster forwards its held jobs instead.
    return None if turn.cluster.is_migrating else onboard(turn.cluster)


ONBOARDING = Duty("onboarding", _run)
