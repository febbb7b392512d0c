from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jobmaster.conf import get_settings
from jobmaster.store.cluster.clusters import ClusterConfig


@dataclass
class Turn:
    cluster: ClusterConfig
    # Whether this coordinator may judge that others are gone: it has been in touch with the database for a whole lease.
    may_judge: bool
    # What the duty wants to remember until its next turn, such as how far it has come.
    bookmark: Any = None


@dataclass(frozen=True)
class Duty:
    """`run` does one bounded batch, and returns the seconds until it has more to do, or None if it does not know."""

    name: str
    run: Callable[[Turn], float | None]
    # Hints that bring its next turn forward.
    topics: tuple[str, ...] = ()
    # The longest it goes without a turn, in poll intervals.
    polls: int = 1
    in_archives: bool = False
    needs_cron: bool = False

    def applies_to(self, cluster: ClusterConfig) -> bool:
        return (self.in_archives or not cluster.is_archived) and (get_settings().cron.enabled or not self.needs_cron)


def again_if(more: object) -> float | None:
    """What `run` returns when it knows only whether there is more to do."""
    return 0 if more else None
