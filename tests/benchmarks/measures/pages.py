"""Every admin page, health and metrics, with 5,000 finished jobs stored and then with 5 million."""

import time
from datetime import timedelta

from tests.benchmarks.cloning import clone_job
from tests.benchmarks.contenders import JOBMASTER
from tests.benchmarks.targets import Target
from tests.benchmarks.workers import BenchmarkError

UNIT = "ms"
ROUNDS = 1
ADMIN = "/admin/jobmaster/"
PAGES = {
    "dashboard": ADMIN,
    "dashboard, a week": ADMIN + "?period=week",
    "jobs": ADMIN + "job/",
    "failed jobs": ADMIN + "job/?status=failed",
    "queued jobs": ADMIN + "job/?status=queued",
    "search for a common name": ADMIN + "job/?q=fill",
    "search for a rare name": ADMIN + "job/?q=noop",
    "search for a tag": ADMIN + "job/?q=order:1",
    "search for a common error": ADMIN + "job/?q=declined",
    "jobs of a day last week": ADMIN + "job/?since=7d&until=6d",
    "failures since yesterday": ADMIN + "job/?status=failed&since=yesterday",
    "errors": ADMIN + "job/errors/",
    "errors of a day": ADMIN + "job/errors/?since=1d",
    "jobs of one cause": ADMIN + "job/?status=failed&name=filler&cause=Declined: order \u2026",
    "limits": ADMIN + "job/limits/",
    "a job": ADMIN + "job/{job}/change/",
    "enqueue": ADMIN + "job/add/",
    "schedules": ADMIN + "schedule/",
    "a schedule": ADMIN + "schedule/{schedule}/change/",
    "workers": ADMIN + "worker/",
    "events": ADMIN + "log/",
    "job logs": ADMIN + "log/?of=jobs",
    "clusters": ADMIN + "cluster/",
    "a cluster": ADMIN + "cluster/default/change/",
    "purge": ADMIN + "cluster/default/purge-older/?age=1d&statuses=succeeded",
    "health": "/jobmaster/health",
    "metrics": "/jobmaster/metrics",
}
# No index serves these, and all but the last find next to nothing.
SEARCHES = {
    "search for a short id": ADMIN + "job/?q=0badc0de",
    "search for an argument": ADMIN + "job/?q=order_id=151",
    "search for a value": ADMIN + "job/?q=151",
    "search for a rare error": ADMIN + "job/?q=card stolen",
    "a rare lane": ADMIN + "job/?lane=rare",
    "search in logs": ADMIN + "log/?of=jobs&q=refund",
    "errors, further back": ADMIN + "job/errors/?thorough=1",
}
TARGETS = [Target(f"{page}, big", "at most", 3, times=f"{page}, small") for page in PAGES]
TARGETS += [Target(f"{search}, big", "at most", 2000) for search in SEARCHES]
MONTH = timedelta(days=30)
REQUESTS, SEARCH_REQUESTS = 15, 3
CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")


def run(bench):
    from testproject import settings

    with_admin = JOBMASTER.with_settings(
        apps=tuple(f"django.contrib.{app}" for app in CONTRIB),
        ROOT_URLCONF="tests.benchmarks.project.urls",
        ALLOWED_HOSTS=["testserver"],
        **{name: getattr(settings, name) for name in ("MIDDLEWARE", "TEMPLATES", "STATIC_URL")},
    )
    figures = {}
    with bench.site(with_admin) as site:
        ids = site.call(make_originals)
        for size, more in (("small", 5_000), ("big", bench.scaled(5_000_000) - 5_000)):
            add_history(site, ids, max(more, 1))
            figures |= {f"{page}, {size}": ms for page, ms in site.call(time_pages, **ids).items()}
    return dict(sorted(figures.items()))


def add_history(site, ids, count):
    """Each has an argument of its own, and one in 1,000 a large one too.

    One in 50 has failed, each with a message of its own. One in 10 has a tag, and another came from the schedule and
    has logged.
    """
    clone_job(
        site,
        ids["job"],
        count,
        over=MONTH,
        status="CASE WHEN n % 50 = 0 THEN 'failed' ELSE 'succeeded' END",
        schedule_id=f"CASE WHEN n % 10 = 1 THEN '{ids['schedule']}'::uuid END",
        args="CASE WHEN n % 1000 = 0 THEN jsonb_build_array(repeat(md5(n::text), 3000)) ELSE args END",
        kwargs="jsonb_build_object('order_id', n)",
        error="CASE WHEN n % 50 = 0 THEN 'Declined: order ' || n ELSE '' END",
        tag_list="CASE WHEN n % 10 = 2 THEN jsonb_build_array('order:' || n / 10) END",
    )
    site.sql("TRUNCATE jobmaster_log, jobmaster_tag")
    site.sql(
        "INSERT INTO jobmaster_tag (job_id, text) "
        "SELECT id, tag_list ->> 0 FROM jobmaster_job WHERE tag_list IS NOT NULL"
    )
    site.sql(
        "INSERT INTO jobmaster_log (cluster, job_id, attempt, created_at, level, logger, message) "
        "SELECT cluster, id, 1, finished_at, 20, name, 'A line.' FROM jobmaster_job WHERE schedule_id IS NOT NULL"
    )
    site.sql("VACUUM ANALYZE")  # as autovacuum would have, over that month


def make_originals():
    from django.contrib.auth.models import User

    from jobmaster.models import Job, Schedule
    from jobmaster.store.db.transactions import table
    from jobmaster.testing import drain
    from tests.benchmarks.project.jobs import filler, noop

    User.objects.create_superuser("admin")
    schedule = Schedule.objects.create(name="yearly", job_name="filler", cron="@yearly")
    job, rare = filler.enqueue(), filler.enqueue()
    drain()
    table(Job, "default").filter(pk=rare.pk).update(name=noop.name)
    filler.enqueue_many(() for _ in range(100))
    for tenant in range(30):
        waiting = filler.using(concurrency_limit=1, concurrency_key=f"tenant:{tenant}").enqueue_many([()] * 10)
        blocked = {"status": "blocked", "blocked_on": "concurrency", "blocked_key": f"tenant:{tenant}"}
        table(Job, "default").filter(pk__in=waiting).update(**blocked)
    return {"job": str(job.pk), "schedule": str(schedule.pk)}


def time_pages(**ids):
    """The median of several requests through Django's test client, after one to warm up. For a search, the longest."""
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.get())

    def milliseconds(url):
        started = time.perf_counter()
        response = client.get(url)
        if response.status_code != 200 or b"was stopped after" in response.content:
            raise BenchmarkError(f"{url} was not served: {response.status_code}")
        return 1000 * (time.perf_counter() - started)

    def median(url):
        milliseconds(url)
        return sorted(milliseconds(url) for _ in range(REQUESTS))[REQUESTS // 2]

    longest = {name: max(milliseconds(url) for _ in range(SEARCH_REQUESTS)) for name, url in SEARCHES.items()}
    return {page: median(url.format(**ids)) for page, url in PAGES.items()} | longest
