"""What a worker or coordinator process has been told to do."""

from dataclasses import dataclass, field
from pathlib import Path

# In each cluster: the lease, claiming, settling, and two for coordinating.
_OWN_CONNECTIONS = 5


@dataclass(frozen=True)
class Role:
    # One cluster, or all.
    cluster: str | None = None
    # Processes by lane, with "*" for each lane not named. Empty for a process that only coordinates.
    lanes: dict[str, int] = field(default_factory=dict)
    # The cap on runners over all lanes and clusters, and the lanes that keep their own beside it.
    max_processes: int = 0
    uncapped_lanes: frozenset[str] = frozenset()
    coordinates: bool = True
    burst: bool = False
    heartbeat_file: Path | None = None

    def most_runners(self, clusters: int, kinds: int = 1) -> int:
        """`kinds` of runner may be at work in each lane."""
        cap = self.max_processes
        beside = clusters * sum(self.lanes[name] for name in self.uncapped_lanes)
        if "*" in self.lanes:
            return 2 * cap + beside
        sizes = clusters * [size for name, size in self.lanes.items() if name not in self.uncapped_lanes]
        # With one lane filling the cap, each of the others gets a runner beyond it.
        return min(sum(sizes), cap + max(len(sizes) * kinds - 1, 0), 2 * cap) + beside

    def most_connections(self, clusters: int, kinds: int = 1, of_a_runner: int = 1) -> int:
        """To one database, if each runner's jobs use it."""
        return self.most_runners(clusters, kinds) * of_a_runner + _OWN_CONNECTIONS * clusters
