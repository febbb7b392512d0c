"""A job that goes through a million rows with iterate(), and one that has a plain loop over batches of 1,000."""

from itertools import cycle

from tests.benchmarks.contenders import EXACTLY_ONCE
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "(as named)"
TARGETS = [
    Target("seconds, iterate", "at most", 1.2, times="seconds, loop"),
    Target("growth in MB, iterate", "at most", 2),
]
ROWS = 1_000_000
_ORDERS = cycle([("iterate", "loop"), ("loop", "iterate")])


def add_rows(bench, site):
    site.sql("INSERT INTO project_entry (number) SELECT generate_series(0, %s)", [bench.scaled(ROWS) - 1])
    site.sql("VACUUM ANALYZE")


def run(bench):
    figures = {}
    with bench.site(EXACTLY_ONCE, seed=add_rows) as site, site.workers():
        for kind in next(_ORDERS):
            site.fill(1, kind)
            site.wait_until_stored()
            result = site.sql("SELECT result FROM jobmaster_job ORDER BY finished_at DESC LIMIT 1")
            if result["total"] != sum(range(bench.scaled(ROWS))):
                raise BenchmarkError(f"The {kind} job did not see each row once.")
            sizes = result["sizes"]
            figures[f"seconds, {kind}"] = result["seconds"]
            # From when a tenth of the rows are done.
            figures[f"growth in MB, {kind}"] = max(sizes) - sizes[len(sizes) // 10]
    return figures
