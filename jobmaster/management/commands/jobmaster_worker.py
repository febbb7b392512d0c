import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management import CommandError

import jobmaster
from jobmaster.api import registry, sharing
from jobmaster.conf import get_settings, readers
from jobmaster.management.process_command import ProcessCommand, plain_errors
from jobmaster.process import console
from jobmaster.process.role import Role
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.schedules.occurrences import CRON_LANE
from jobmaster.worker.reloader import run_with_reloading
from jobmaster.worker.runner.forkserver import ForkServerDied
from jobmaster.worker.supervisor import Supervisor

_MOST_NAMES_SHOWN = 30
# By default the cap leaves room for this many busy lanes.
_FULL_LANES = 4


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


class Command(ProcessCommand):
    help = "Run jobs, and coordinate too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cluster", type=str.strip, help="Serve only this cluster. Default: every cluster.")
        parser.add_argument(
            "--lane",
            action="append",
            type=lane,
            metavar="NAME[:PROCESSES]",
            help="Serve this lane. Repeat it for more. Default: every lane. A count is its own, beside MAX_PROCESSES.",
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
        role = _role(options)
        supervisor = Supervisor(role)
        self.start_up(options["verbosity"])
        try:
            with plain_errors():
                sharing.refuse_what_cannot_be_shared()
                supervisor.run(partial(_introduce, role))
        except ForkServerDied:
            raise CommandError("The process that starts runners has died. Start the worker again.") from None


def _role(options: dict[str, Any]) -> Role:
    settings = get_settings()
    processes = options["processes"] or settings.worker.processes
    # call_command() passes a keyword's value without parsing it.
    chosen = dict(lane(one) if isinstance(one, str) else one for one in options["lane"] or [])
    lanes = {"*": processes, CRON_LANE: settings.cron.processes}
    if chosen:
        lanes = {name: count or options["processes"] or lanes.get(name, processes) for name, count in chosen.items()}
    # A count for "*" is for any number of lanes, so it cannot stand beside the cap.
    uncapped = frozenset(name for name in lanes if name == CRON_LANE or (chosen.get(name) and name != "*"))
    cap = settings.worker.max_processes or _FULL_LANES * lanes.get("*", processes)
    return Role(
        cluster=options["cluster"],
        lanes={name: size if name in uncapped else min(size, cap) for name, size in lanes.items()},
        max_processes=cap,
        uncapped_lanes=uncapped,
        coordinates=not options["no_coordinator"],
        burst=options["burst"],
        heartbeat_file=options["heartbeat_file"] and Path(options["heartbeat_file"]),
    )


def _introduce(role: Role, in_scope: list[ClusterConfig]) -> None:
    say = console.console.info
    names = sorted({definition.name for definition in registry.definitions.values()})
    more = f", and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    lanes = (
        f"{'each other lane' if name == '*' else name} {count}" for name, count in sorted(role.lanes.items())[::-1]
    )
    say("jobmaster %s worker, pid %d%s", jobmaster.__version__, os.getpid(), ", coordinating" * role.coordinates)
    say("Clusters: %s", ", ".join(cluster.name for cluster in in_scope))
    say("Processes by lane: %s", ", ".join(lanes))
    say(
        "At most %d processes for jobs (MAX_PROCESSES is %d), and %d connections to a database.",
        role.most_runners(len(in_scope)),
        role.max_processes,
        role.most_connections(len(in_scope)),
    )
    if kinds := set(sharing.shared_kinds().values()):
        say(
            "A process of shared jobs runs up to %s. If every process were one, there could be %d, and %d connections.",
            " or ".join(f"{sharing.jobs_per_process(kind)} {kind}" for kind in sorted(kinds)),
            role.most_runners(len(in_scope), 1 + len(kinds)),
            role.most_connections(len(in_scope), 1 + len(kinds), max(map(sharing.connections_per_process, kinds))),
        )
    say("Jobs: %s", ", ".join(names[:_MOST_NAMES_SHOWN]) + more or "none; define them with @job in an app's jobs.py")
    if not get_settings().cron.enabled:
        console.console.warning("CRON.ENABLED is false: this process neither fires nor runs schedules.")
    elif registry.schedules:
        say("Schedules in code: %s", ", ".join(sorted(registry.schedules)))
