import contextvars
import os
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

import jobmaster
from jobmaster.conf import get_settings
from jobmaster.coordinator.loop import run_once
from jobmaster.management.process_command import ProcessCommand, plain_errors
from jobmaster.process import startup
from jobmaster.process.console import console
from jobmaster.process.role import Role
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.telemetry import observers
from jobmaster.worker.supervisor import Supervisor


class Command(ProcessCommand):
    help = "Coordinate without running jobs: onboard, fire schedules, recover, purge and migrate."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cluster", type=str.strip, help="Coordinate only this cluster. Default: every cluster.")
        parser.add_argument("--once", action="store_true", help="Do one pass of every duty, and exit.")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["once"]:
            contextvars.copy_context().run(self._once, options["cluster"])
            return
        supervisor = Supervisor(Role(cluster=options["cluster"]))
        self.start_up(options["verbosity"])
        with plain_errors():
            supervisor.run(_introduce)

    def _once(self, cluster_name: str | None) -> None:
        observers.untrace()
        with plain_errors():
            startup.prepare(cluster_name)
            in_scope = startup.in_scope(clusters.every(), cluster_name)
            problems = [f"{cluster.name}: {problem}" for cluster in in_scope for problem in run_once(cluster)]
        if problems:
            raise CommandError("\n".join(problems))
        self.stdout.write(f"Coordinated {', '.join(cluster.name for cluster in in_scope)}.")


def _introduce(in_scope: list[ClusterConfig]) -> None:
    names = ", ".join(cluster.name for cluster in in_scope)
    console.info("jobmaster %s coordinator, pid %d. Clusters: %s", jobmaster.__version__, os.getpid(), names)
    if not get_settings().cron.enabled:
        console.warning("CRON.ENABLED is false: this process fires no schedules.")
