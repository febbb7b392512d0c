"""Duties that are a long pass over rows, taken one batch a turn, and that may depend on another cluster's database."""

import time
from collections.abc import Callable, Iterator

from jobmaster.coordinator.duty import Turn
from jobmaster.store.cluster.clusters import ClusterConfig

Steps = Callable[[ClusterConfig], Iterator[int]]

# Work that came to nothing, such as waiting for a silent database, is followed by a rest this many times as long.
_REST_FACTOR = 5
_LONGEST_REST = 60.0


class _Pass:
    def __init__(self, cluster: ClusterConfig, start: Steps) -> None:
        self.cluster = cluster
        self._start = start
        self._steps: Iterator[int] | None = None
        self._wasted = 0.0
        self._rests_until = 0.0
        self._error: Exception | None = None

    def take_step(self) -> float | None:
        began = time.monotonic()
        if began < self._rests_until:
            if self._error:
                # Again, or the loop would take the problem for solved.
                raise self._error.with_traceback(None)
            return self._rests_until - began
        try:
            self._steps = self._steps or self._start(self.cluster)
            done = next(self._steps, None)
        except Exception as error:
            self._wasted += time.monotonic() - began
            self._end(error)
            raise
        if done is None:
            self._end(None)
            return None
        if not done:
            self._wasted += time.monotonic() - began
        return 0

    def _end(self, error: Exception | None) -> None:
        self._rests_until = time.monotonic() + min(self._wasted * _REST_FACTOR, _LONGEST_REST)
        self._steps, self._wasted, self._error = None, 0, error


def in_passes(make: Callable[[], Steps]) -> Callable[[Turn], float | None]:
    """A duty's `run`. When the cluster's settings change, the pass under way is dropped, and `make` is called anew."""

    def run(turn: Turn) -> float | None:
        if turn.bookmark is None or turn.bookmark.cluster != turn.cluster:
            turn.bookmark = _Pass(turn.cluster, make())
        current: _Pass = turn.bookmark
        return current.take_step()

    return run
