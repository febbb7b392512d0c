"""What a worker or coordinator does once, before it joins any cluster."""

import os
import pkgutil
import socket
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

import jobmaster
from jobmaster.api import registry, sharing
from jobmaster.conf import get_settings
from jobmaster.models import Worker
from jobmaster.store.cluster import catalog, clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.schedules import from_code


def prepare(cluster_name: str | None) -> None:
    registry.discover()
    home = clusters.home_database()
    _require_tables(home)
    chosen = clusters.get(cluster_name)
    if chosen.database != home:
        _require_tables(chosen.database)
    catalog.check_priorities(clusters.every())
    catalog.check_migrations(clusters.declared())
    from_code.check_clusters()
    for alias in clusters.databases():
        dialects.of(alias).prepare_for_workers(connections[alias])
    catalog.publish()


def _require_tables(alias: str) -> None:
    """Without every migration its statements would fail for ever."""
    applied = {name for app, name in MigrationRecorder(connections[alias]).applied_migrations() if app == "jobmaster"}
    package, _ = MigrationLoader.migrations_module("jobmaster")
    modules = pkgutil.iter_modules(import_module(package).__path__) if package else []
    if not applied or any(module.name[0] != "_" and module.name not in applied for module in modules):
        option = "" if alias == "default" else f" --database {alias}"
        state = "out of date" if applied else "missing"
        raise ImproperlyConfigured(f"jobmaster's tables are {state}. Run: manage.py migrate{option}")


def in_scope(configs: dict[str, ClusterConfig], cluster_name: str | None) -> list[ClusterConfig]:
    """The named cluster or, by default, each in which anything can happen."""
    if cluster_name:
        return [cluster for cluster in configs.values() if cluster.name == cluster_name]
    return [cluster for cluster in configs.values() if not cluster.is_archived or cluster.retention_ttl]


def describe_self(cluster: ClusterConfig, lanes: dict[str, int], *, coordinates: bool) -> Worker:
    return Worker(
        cluster=cluster.name,
        hostname=socket.gethostname(),
        pid=os.getpid(),
        version=jobmaster.__version__,
        runs_jobs=bool(lanes),
        coordinates=coordinates,
        cron_enabled=get_settings().cron.enabled,
        lanes=lanes,
        jobs_per_process={
            lane: max(map(sharing.jobs_per_process, kinds))
            for lane, kinds in sharing.kinds_by_lane().items()
            if lane in lanes or "*" in lanes
        },
        job_names=sorted(registry.definitions) if lanes else [],
    )
