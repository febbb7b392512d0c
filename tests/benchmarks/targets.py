"""Targets, judged on the medians of one run."""

import operator
from dataclasses import dataclass

COMPARISONS = {"at least": operator.ge, "at most": operator.le}


def readable(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


@dataclass(frozen=True)
class Target:
    """Target("jobmaster", "at least", 1.0, times="pgqueuer") bounds a ratio; without `times`, the figure itself."""

    figure: str
    comparison: str
    bound: float
    times: str | None = None

    def value(self, medians: dict[str, float]) -> float:
        return medians[self.figure] / (medians[self.times] if self.times else 1)

    def is_met(self, medians: dict[str, float]) -> bool:
        return COMPARISONS[self.comparison](self.value(medians), self.bound)

    def describe(self, medians: dict[str, float]) -> str:
        subject = f"{self.figure} / {self.times}" if self.times else self.figure
        return f"{subject} = {readable(self.value(medians))} ({self.comparison} {self.bound:g})"


@dataclass(frozen=True)
class Either:
    """Met when all the targets of one side are."""

    first: list[Target]
    second: list[Target]

    def is_met(self, medians: dict[str, float]) -> bool:
        return any(all(target.is_met(medians) for target in side) for side in (self.first, self.second))

    def describe(self, medians: dict[str, float]) -> str:
        sides = (" and ".join(target.describe(medians) for target in side) for side in (self.first, self.second))
        return ", or ".join(sides)
