"""Metrics for Prometheus. They are read from the database, so any web process gives those of the whole installation."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from jobmaster.models import Job, Tally
from jobmaster.monitoring import health
from jobmaster.queries import jobs, lanes, schedules, statistics
from jobmaster.queries.reading import time_limit
from jobmaster.store.cluster import catalog, clusters, folding
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock

_BOUNDS = [*(str(float(bound)) for bound in Tally.HISTOGRAM_BOUNDS), "+Inf"]


def exposition(accept: str) -> tuple[bytes, str]:
    """The body and its content type."""
    registry = CollectorRegistry()
    registry.register(_Scrape())
    encode, content_type = choose_encoder(accept)
    return encode(registry), content_type


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"jobmaster_{name}", text, labels=labels)


class _Scrape(Collector):
    def __init__(self) -> None:
        by_name = ("cluster", "name")
        self.ended = CounterMetricFamily(
            "jobmaster_jobs", "Jobs and attempts that ended.", labels=(*by_name, "outcome")
        )
        self.run = HistogramMetricFamily("jobmaster_job_duration_seconds", "How long attempts ran.", labels=by_name)
        self.wait = HistogramMetricFamily("jobmaster_job_wait_seconds", "From due to started.", labels=by_name)
        self.unfinished = _gauge("unfinished_jobs", "Jobs by status, capped.", "cluster", "status")
        self.depth = _gauge("lane_depth", "Jobs that are due and unclaimed, capped.", "cluster", "lane")
        self.oldest = _gauge("lane_oldest_wait_seconds", "How long the oldest of them has been due.", "cluster", "lane")
        self.running = _gauge("lane_running", "Jobs that are running.", "cluster", "lane")
        self.capacity = _gauge("lane_capacity", "Jobs that the live workers can run at once.", "cluster", "lane")
        self.paused = _gauge("lane_paused", "1 if the lane is paused.", "cluster", "lane")
        self.lag = _gauge("schedule_lag_seconds", "How late the latest schedule is.", "cluster")
        self.workers = _gauge("workers", "Live processes.", "cluster", "role")
        self.health = _gauge("health", "0 is ok, 1 degraded and 2 down.", "component")

    def collect(self) -> Iterator[Metric]:
        found = health.check()
        for component, status in found["components"].items():
            self.health.add_metric([component], health.STATUSES.index(status))
        if found["status"] != health.DOWN:
            for cluster in clusters.every().values():
                if not cluster.is_archived:
                    # Behind a lock, each scrape would keep a thread and a connection long after its caller had left.
                    with time_limit(cluster.database):
                        self._add_totals(cluster)
                        self._add_gauges(cluster)
        yield from vars(self).values()

    def _add_totals(self, cluster: ClusterConfig) -> None:
        by_name: dict[str, list[Tally]] = {name: [] for name in catalog.names()}
        for row in folding.rows(cluster, folding.ALL_TIME):
            by_name.setdefault(row.name, []).append(row)
        for name, rows in sorted(by_name.items()):
            # A series that begins at 1 shows no increase, so each is there before the job has ever run.
            for outcome in statistics.OUTCOMES:
                count = sum(row.count for row in rows if row.outcome == outcome)
                self.ended.add_metric([cluster.name, name, outcome], count)
            for family, kind in ((self.run, "run"), (self.wait, "wait")) if rows else ():
                counts = folding.add_histograms(
                    [0] * len(_BOUNDS), *(getattr(row, f"{kind}_histogram") for row in rows)
                )
                seconds = sum(getattr(row, f"{kind}_seconds") for row in sorted(rows, key=lambda row: row.outcome))
                family.add_metric([cluster.name, name], list(zip(_BOUNDS, accumulate(counts), strict=True)), seconds)

    def _add_gauges(self, cluster: ClusterConfig) -> None:
        now = clock.now(cluster.database)
        for status in map(str, (*Job.WAITING, *Job.ACTIVE)):
            counted = jobs.count(cluster, status, lanes.DEPTH_CAP)
            self.unfinished.add_metric([cluster.name, status], counted["count"])
        for lane in lanes.listing(cluster, now):
            self.depth.add_metric([cluster.name, lane["name"]], lane["due"]["count"])
            self.oldest.add_metric([cluster.name, lane["name"]], lane["oldest_wait_seconds"])
            self.running.add_metric([cluster.name, lane["name"]], lane["running"])
            self.capacity.add_metric([cluster.name, lane["name"]], lane["capacity"])
            self.paused.add_metric([cluster.name, lane["name"]], lane["paused"])
        first = schedules.timed(cluster).values_list("next_run_at", flat=True).first() or now
        self.lag.add_metric([cluster.name], max(0, (now - first).total_seconds()))
        roles = list(live_workers(cluster, now).values_list("runs_jobs", "coordinates"))
        self.workers.add_metric([cluster.name, "worker"], sum(runs for runs, _ in roles))
        self.workers.add_metric([cluster.name, "coordinator"], sum(coordinates for _, coordinates in roles))
