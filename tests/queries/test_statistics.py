import threading
from datetime import timedelta

import pytest
from django.db import connections
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from jobmaster.coordinator.duties import FOLDING, OLD_STATISTICS
from jobmaster.coordinator.loop import exhaust
from jobmaster.models import PublishedJob, Schedule, Tally
from jobmaster.queries.statistics import statistics
from jobmaster.store.cluster import clusters, folding, lanes, tallies
from jobmaster.store.db.transactions import table
from tests.lab import jobs
from tests.monitoring.states import ago, live_worker, waiting_since
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db


def tally(at, name="a", outcome="succeeded", run=1.0, wait=0.5, count=1):
    tallies.record("default", at, {("default", name, outcome): [(run, wait)] * count})


def tidy():
    for duty in (FOLDING, OLD_STATISTICS):
        exhaust(duty, clusters.get())


def total(span):
    return sum(folding.rows(clusters.get(), span).values_list("count", flat=True))


@pytest.fixture
def scrape(client, configure):
    configure(MONITORING_TOKEN="token")

    def scrape():
        text = client.get("/jobmaster/metrics", headers={"Authorization": "Bearer token"}).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {(one.name.removeprefix("jobmaster_"), *sorted(one.labels.values())): one.value for one in samples}

    return scrape


def test_each_period_counts_what_ended_in_it():
    for at, count in ((ago(seconds=1), 1), (ago(hours=3), 10), (ago(days=3), 100), (ago(days=9), 1000)):
        tally(at, count=count)
    tidy()
    periods = [statistics(clusters.get(), timezone.now(), period) for period in ("hour", "day", "week")]
    assert [period["totals"]["succeeded"] for period in periods] == [1, 11, 111]
    assert [len(period["series"]) for period in periods] == [60, 48, 56]
    assert [total(span) for span in (folding.FRESH, *folding.KEPT_FOR, folding.ALL_TIME)] == [0, 1, 11, 111, 1111]


def test_the_slowest_and_the_most_failing_jobs_are_ranked():
    tally(ago(minutes=2), "quick", run=1, wait=1, count=2)
    tally(ago(minutes=2), "quick", "failed", run=1, wait=1)
    tidy()
    tally(ago(minutes=2), "slow", run=10, wait=1)
    tally(ago(minutes=9), "slow", "retried", run=30, wait=6)
    tidy()
    hour = statistics(clusters.get(), timezone.now())
    slowest = [(job["name"], job["mean_run_seconds"], job["longest_run_seconds"]) for job in hour["slowest"]]
    assert slowest == [("slow", 20, 30), ("quick", 1, 1)]
    assert [job["name"] for job in hour["most_failing"]] == ["quick", "slow"]
    assert hour["mean_wait_seconds"] == 2


@pytest.mark.django_db(transaction=True)
def test_coordinators_that_fold_at_once_count_each_job_once_and_the_total_never_falls():
    now = timezone.now()
    for n in range(1500):
        tally(now, f"job {n % 3}", wait=1)

    def fold():
        exhaust(FOLDING, clusters.get())
        connections.close_all()

    threads, seen = [threading.Thread(target=fold) for _ in range(3)], []
    for thread in threads:
        thread.start()
    wait_for(lambda: seen.append(total(folding.ALL_TIME)) or not any(thread.is_alive() for thread in threads))
    assert seen == sorted(seen)
    assert (total(folding.ALL_TIME), total(folding.MINUTE), Tally.objects.count()) == (1500, 1500, 3 * 4)


def test_counters_outlive_the_charts(scrape):
    tally(ago(days=30), run=0.3, wait=20, count=2)
    tidy()
    tally(timezone.now(), outcome="retried", run=5000)
    tidy()
    metrics = scrape()
    assert [metrics["jobs_total", "a", "default", outcome] for outcome in ("succeeded", "retried", "failed")] == [
        2,
        1,
        0,
    ]
    buckets = [metrics["job_duration_seconds_bucket", bound, "a", "default"] for bound in ("0.1", "0.5", "+Inf")]
    assert buckets == [0, 2, 3]
    assert metrics["job_wait_seconds_sum", "a", "default"] == 40.5


def test_gauges_show_depth_lag_and_workers(scrape):
    live_worker(coordinates=False)
    waiting_since(ago(minutes=10), lane="mail")
    jobs.nothing.using(lane="mail", run_after=timedelta(minutes=5)).enqueue()
    lanes.set_paused(clusters.get(), "mail", True)
    Schedule.objects.create(name="late", job_name=jobs.nothing.name, every="1h")
    Schedule.objects.update(next_run_at=ago(minutes=5))
    metrics = scrape()
    assert (metrics["lane_depth", "default", "mail"], metrics["unfinished_jobs", "default", "queued"]) == (1, 2)
    assert metrics["lane_paused", "default", "mail"] == 1
    assert metrics["lane_oldest_wait_seconds", "default", "mail"] >= 600
    assert metrics["schedule_lag_seconds", "default"] >= 300
    assert (metrics["workers", "default", "worker"], metrics["workers", "coordinator", "default"]) == (1, 0)
    assert (metrics["health", "database"], metrics["health", "coordinator"]) == (0, 1)


def test_what_a_worker_runs_reaches_the_counters(processes, scrape):
    jobs.nothing.enqueue_many([()] * 20)
    processes.worker()
    wait_for(lambda: scrape().get(("jobs_total", "default", "succeeded", jobs.nothing.name)) == 20)


def test_a_job_s_counters_are_there_at_zero_before_it_has_ever_run(scrape):
    table(PublishedJob, "default").create(name="zz.elsewhere", canonical_name="zz.elsewhere", options={}, parameters=[])
    metrics = scrape()
    for name in (jobs.fail.name, "zz.elsewhere"):
        assert [metrics["jobs_total", "default", outcome, name] for outcome in ("failed", "retried")] == [0, 0]
