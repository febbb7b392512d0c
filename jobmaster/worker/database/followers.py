"""Jobs claimed to follow others in their slots, so that short jobs under a low limit need no commit in between."""

import math
from collections import deque
from collections.abc import Callable

from jobmaster.values.attempts import Claim, Ending

# After this long they go back. They count as holding slots, and a job of a higher priority may have come.
_STALE = 0.1
_SHORT_JOB = _STALE / 10
_MOST = 500

Dispatch = Callable[[list[Claim], float], None]


class Followers:
    def __init__(self) -> None:
        # For the next claim. It grows while they all get their turn in good time.
        self.worth_claiming = 0
        # By the identity of their queue, with whoever runs them.
        self._waiting: dict[int, tuple[deque[Claim], Dispatch]] = {}
        self._ready: list[tuple[Claim, Dispatch]] = []

    def add(self, queues: list[deque[Claim]], dispatch: Dispatch) -> None:
        self._waiting |= {id(queue): (queue, dispatch) for queue in queues}

    def finished(self, claims: list[Claim]) -> bool:
        """Each one that has run leaves its slot to a follower, unless it is to go on. Returns whether any did."""
        for claim in claims:
            if not claim.permit or claim.ending in Ending.NEVER_STARTED:
                continue
            if not self.worth_claiming and claim.finished_at - claim.started_at < _SHORT_JOB:
                self.worth_claiming = 2
            has_handed_over = claim.ending == Ending.SUSPENDED and not claim.result
            if not has_handed_over and (queue := claim.permit.followers):
                self._ready.append((queue.popleft(), self._waiting[id(queue)][1]))
                # Nobody else waits for its outcome.
                claim.permit = None
                if not queue and claim.finished_at < claim.claimed_at + _STALE / 2:
                    self.worth_claiming = min(2 * self.worth_claiming, _MOST)
        return bool(self._ready)

    def step(self, now: float, *, may_go_on: bool) -> list[Claim]:
        """Dispatch those that have a slot. Returns those to hand back."""
        ready, self._ready = self._ready, []
        unwanted = [] if may_go_on else [claim for claim, _ in ready]
        for claim, dispatch in ready if may_go_on else ():
            dispatch([claim], now)
        for number, (queue, _) in list(self._waiting.items()):
            if not (queue and may_go_on and now < queue[0].claimed_at + _STALE):
                self.worth_claiming //= 2 if queue else 1
                unwanted += queue
                queue.clear()
                del self._waiting[number]
        return [claim.end(Ending.UNSTARTED, now) for claim in unwanted]

    @property
    def next_step(self) -> float:
        if self._ready:
            return 0
        return min((queue[0].claimed_at + _STALE for queue, _ in self._waiting.values() if queue), default=math.inf)
