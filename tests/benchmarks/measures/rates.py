"""How many of the starts that a rate allows are made from a backlog, and the most that fell into one period."""

from bisect import bisect_left

from tests.benchmarks.measures.many_keys import fill
from tests.benchmarks.targets import Target

UNIT = "% of the limit"
ROUNDS = 1
RATES = {"1/300ms": (1, 0.3), "100/s": (100, 1.0)}
TARGETS = [
    target
    for rate in RATES
    for target in (Target(f"{rate} used", "at least", 95), Target(f"{rate} peak", "at most", 100))
]
SECONDS = 10


def run(bench):
    figures = {}
    for rate, (limit, period) in RATES.items():
        periods = max(1, round(bench.scaled(SECONDS) / period))
        with bench.site() as site, site.workers():
            site.warm_up()
            numbers = fill(site, limit * (periods + 1), 1, {"rate_limit": rate})
        starts = sorted(site.ledger.started_at[number] for number in numbers)
        # The first burst is free, so it is the time from its last start to the very last that counts.
        figures[f"{rate} used"] = 100 * periods * period / (starts[-1] - starts[limit - 1])
        figures[f"{rate} peak"] = 100 * max(bisect_left(starts, at + period) - n for n, at in enumerate(starts)) / limit
    return figures
