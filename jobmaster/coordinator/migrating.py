"""Each kind of row is forwarded by a duty of its own, so that a million future jobs delay none that is due."""

from collections.abc import Iterator

from jobmaster.coordinator.duty import Duty
from jobmaster.coordinator.passes import Steps, in_passes
from jobmaster.store import migration, moves
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.wakeups import Topic


def _finish_moves(cluster: ClusterConfig) -> Iterator[int]:
    if moves.finish_interrupted(cluster):
        yield 1


def _forwarding(name: str, forward: Steps, *topics: str) -> Duty:
    def steps(cluster: ClusterConfig) -> Iterator[int]:
        return forward(cluster) if cluster.is_migrating else iter(())

    return Duty(name, in_passes(lambda: steps), topics=topics)


MIGRATION = (
    # In every cluster: a move outlives the setting that began it.
    Duty("moves", in_passes(lambda: _finish_moves), polls=5, in_archived_clusters=True),
    _forwarding("migration of due jobs", migration.forward_due_jobs, Topic.HOUSEKEEPING),
    _forwarding("migration of later jobs", migration.forward_later_jobs),
    _forwarding("migration of dependants", migration.forward_dependants),
    _forwarding("migration of schedules", migration.forward_schedules),
)
