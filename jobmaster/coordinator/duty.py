from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jobmaster.store.clusters import ClusterConfig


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
    in_archived_clusters: bool = False
