import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

import jobmaster
from jobmaster.api import registry
from jobmaster.conf import get_settings, readers
from jobmaster.management.process_command import plain_errors, start_up
from jobmaster.process import console
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.worker.reloader import run_with_reloading
from jobmaster.worker.runner.forkserver import ForkServerDied
from jobmaster.worker.supervisor import Role, Supervisor

_MOST_NAMES_SHOWN = 30


def process_count(text: str) -> int:
    try:
        return readers.integer(1, 1000)(text)
    except ValueError as error:
        raise ArgumentTypeError(f"the number of processes {error}") from None


def lane(text: str) -> tuple[str, int | None]:
    name, colon, count = text.rpartition(":")
    try:
        return (readers.name(name), process_count(count)) if colon else (readers.name(text), None)
    except ValueError as error:
        raise ArgumentTypeError(f"the lane's name {error}") from None


class Command(BaseCommand):
    help = "Run jobs, and coordinate too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cluster", type=str.strip, help="Serve only this cluster. Default: every cluster.")
        parser.add_argument(
            "--lane",
            action="append",
            type=lane,
            metavar="NAME[:PROCESSES]",
            help="Serve this lane. Repeat it for more. Default: every lane.",
        )
        parser.add_argument("--processes", type=process_count, help="Jobs to run at once in each lane.")
        parser.add_argument("--no-coordinator", action="store_true", help="Leave coordinating to other processes.")
        parser.add_argument("--burst", action="store_true", help="Exit when nothing is due.")
        parser.add_argument("--reload", action="store_true", help="Restart when code changes. For development.")
        parser.add_argument("--heartbeat-file", type=Path, metavar="PATH", help="Touch this file every second.")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["reload"]:
            console.set_up(sys.stdout, options["verbosity"])
            run_with_reloading()
            return
        if path := options["heartbeat_file"]:
            try:
                Path(path).touch()
            except OSError as error:
                raise CommandError(f"--heartbeat-file: {error}") from None
        role = Role(
            cluster=options["cluster"],
            lanes=_lanes(options["lane"], options["processes"]),
            coordinates=not options["no_coordinator"],
            burst=options["burst"],
            heartbeat_file=path and Path(path),
        )
        supervisor = Supervisor(role)
        names = start_up(role.cluster, options["verbosity"])
        if role.cluster:
            with plain_errors():
                clusters.get(role.cluster).require_writable()
        _introduce(role, names)
        try:
            supervisor.run()
        except ForkServerDied:
            raise CommandError("The process that starts runners has died. Start the worker again.") from None


def _lanes(chosen: list[Any] | None, processes: int | None) -> dict[str, int]:
    settings = get_settings()
    defaults = {"*": processes or settings.worker.processes, CRON_LANE: settings.cron.processes}
    if not chosen:
        return defaults
    # call_command() passes a keyword's value without parsing it.
    parsed = [lane(one) if isinstance(one, str) else one for one in chosen]
    return {name: count or processes or defaults.get(name, defaults["*"]) for name, count in parsed}


def _introduce(role: Role, cluster_names: str) -> None:
    say = console.console.info
    names = sorted({definition.name for definition in registry.definitions.values()})
    more = f", and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    lanes = (
        f"{'each other lane' if name == '*' else name} {count}" for name, count in sorted(role.lanes.items())[::-1]
    )
    say("jobmaster %s worker, pid %d%s", jobmaster.__version__, os.getpid(), ", coordinating" * role.coordinates)
    say("Clusters: %s", cluster_names)
    say("Processes by lane: %s", ", ".join(lanes))
    say("Jobs: %s", ", ".join(names[:_MOST_NAMES_SHOWN]) + more or "none; define them with @job in an app's jobs.py")
    if not get_settings().cron.enabled:
        console.console.warning("CRON.ENABLED is false: this process neither fires nor runs schedules.")
    elif registry.schedules:
        say("Schedules in code: %s", ", ".join(sorted(registry.schedules)))
