"""The drain of 100,000 by eight workers on one lane, against one. They are up and idle when the backlog commits."""

from tests.benchmarks.targets import Target

UNIT = "jobs/s"
TARGETS = [Target("eight workers", "at least", 0.8, times="one worker")]
ROUNDS = 7  # the ratio is close to its target, and a round is short


def run(bench):
    return {"eight workers": drain(bench, workers=8), "one worker": drain(bench, workers=1)}


def drain(bench, workers):
    with bench.site() as site, site.workers(count=workers):
        site.warm_up()
        return site.rate(site.fill(bench.scaled(100_000)))
