from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.store import agents, applied_changes


def _run(turn: Turn) -> float | None:
    more = applied_changes.forget_old(turn.cluster.database)
    if turn.cluster.database == agents.database():
        more |= agents.tidy()
    return 0 if more else None


AGENT_RECORDS = Duty("old agent records", _run, polls=30)
