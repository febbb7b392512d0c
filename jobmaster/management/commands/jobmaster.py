import sys
from argparse import ArgumentParser, Namespace
from io import TextIOWrapper
from typing import Any

from django.core.management import BaseCommand
from django.utils import translation

from jobmaster.management.process_command import plain_errors
from jobmaster.management.subcommands import finding, jobs, lanes, purge, reencrypt, schedules, status
from jobmaster.management.subcommands.terminal import Terminal


class Command(BaseCommand):
    help = "See and operate jobs, lanes and schedules."
    # It is run by probes and in emergencies, when a warning about some other app must not be in the way.
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        commands = parser.add_subparsers(required=True, metavar="COMMAND")
        for module in (status, jobs, finding, lanes, schedules, purge, reencrypt):
            module.add_to(commands)

    def handle(self, *args: Any, **options: Any) -> None:
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with plain_errors(), translation.override("en"):
            options["run"](Terminal(self.stdout, self.style, as_json=options.get("json", False)), Namespace(**options))
