"""A backlog of 3,000 no-op Celery tasks, on jobmaster and on Celery's prefork worker with Redis.

Both have their default settings. Redis keeps nothing on disk, and Celery is timed only to its last start.
"""

from tests.benchmarks.contenders import JOBMASTER_FOR_CELERY, celery_on
from tests.benchmarks.redis_server import redis_server
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "tasks/s"
TARGETS = [
    Target("jobmaster", "at least", 1, times="Celery"),
    Target("jobmaster, results", "at least", 1, times="Celery, results"),
]
BACKLOG = 3000


def run(bench):
    figures = {"jobmaster": bench.drain(JOBMASTER_FOR_CELERY, BACKLOG)}
    with redis_server() as url:
        figures["Celery"] = bench.drain(celery_on(url), BACKLOG)
    with bench.site(JOBMASTER_FOR_CELERY.with_settings(CELERY_RESULT_BACKEND="jobmaster")) as site:
        figures["jobmaster, results"] = site.drain(bench.scaled(BACKLOG))
        require_every_result(site, site.sql("SELECT count(*) FROM jobmaster_celery_entry WHERE is_final"))
    with redis_server() as url, bench.site(celery_on(url).with_settings(CELERY_RESULT_BACKEND=url)) as site:
        figures["Celery, results"] = site.drain(bench.scaled(BACKLOG))
        require_every_result(site, site.call(count_results_in_redis))
    return figures


def require_every_result(site, stored):
    if stored != len(site.numbered):
        raise BenchmarkError(f"{site.contender.name} stored {stored} results for {len(site.numbered)} tasks.")


def count_results_in_redis():
    from tests.benchmarks.drivers.celery import app

    return len(app.backend.client.keys("celery-task-meta-*"))
