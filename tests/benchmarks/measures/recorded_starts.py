"""The drain of jobs whose start is committed before they run: those with no retries, and those with a limit."""

UNIT = "jobs/s"
TARGETS = []
KINDS = {
    "max_retries=0": (10_000, {"max_retries": 0}),
    "concurrency_limit=4": (2000, {"concurrency_limit": 4}),
    "concurrency_limit=1": (1000, {"concurrency_limit": 1}),
}


def run(bench):
    rates = {}
    for label, (count, options) in KINDS.items():
        with bench.site() as site:
            site.call(enqueue, count=len(site.take_numbers(bench.scaled(count))), options=options)
            rates[label] = site.run_backlog()
    return rates


def enqueue(count, options):
    from tests.benchmarks.project import jobs

    jobs.noop.using(**options).enqueue_many((number,) for number in range(count))
