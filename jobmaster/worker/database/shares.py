"""Dividing a lane's claims among its priorities by weight: urgent work goes first, and none starves."""

from collections.abc import Collection

from jobmaster.values.priority import Priority

# What one job costs each priority, in a virtual time in which all advance equally.
_COST = {int(priority): Priority.CRITICAL.weight // priority.weight for priority in Priority}


class Shares:
    def __init__(self) -> None:
        self._now = 0
        self._spent = dict.fromkeys(_COST, 0)

    def divide(self, due: Collection[int], count: int) -> dict[int, int]:
        """How many of the next `count` jobs to take at each priority, highest first."""
        spent, order = self._spent, sorted(due, reverse=True)
        quotas = dict.fromkeys(order, 0)
        for priority in order:
            # A priority saves nothing up while it has no work.
            spent[priority] = max(spent[priority], self._now)
        step = count if len(order) == 1 else 1
        for _ in range(count // step):
            chosen = min(order, key=lambda priority: spent[priority] + _COST[priority])
            spent[chosen] += _COST[chosen] * step
            quotas[chosen] += step
        self._now = min(spent[priority] for priority in order)
        return {priority: quota for priority, quota in quotas.items() if quota}

    def refund(self, priority: int, unused: int) -> None:
        """Its bucket had fewer jobs than its quota."""
        self._spent[priority] -= _COST[priority] * unused
