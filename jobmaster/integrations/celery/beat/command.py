"""`manage.py jobmaster schedules import-beat`."""

from argparse import Namespace
from collections import Counter

from django.core.management import CommandError
from django.db import connections

from jobmaster.api import registry
from jobmaster.integrations.celery import discovery
from jobmaster.integrations.celery.beat import rows
from jobmaster.integrations.celery.beat.tables import PeriodicTask
from jobmaster.management.subcommands.arguments import Commands, command
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.values.text import one_line


def add_to(commands: Commands) -> None:
    summary = "Create or update a schedule for each of django-celery-beat's periodic tasks."
    parser = command(commands, "import-beat", _import, summary, json=True, cluster=None)
    parser.add_argument("--dry-run", action="store_true", help="Check them and say what would change.")


def _import(terminal: Terminal, options: Namespace) -> None:
    db, name = PeriodicTask.objects.db, PeriodicTask._meta.db_table
    if name not in connections[db].introspection.table_names():
        raise CommandError(f"The database {db!r} has no table {name}. Entries of beat_schedule need no import.")
    registry.discover()
    verdicts = list(rows.import_all(discovery.app_of(None), dry_run=options.dry_run))
    refused = [verdict for verdict in verdicts if verdict.change == rows.NOT_IMPORTED]
    if terminal.as_json:
        terminal.json({"dry_run": options.dry_run, "schedules": [verdict._asdict() for verdict in verdicts]})
    else:
        shown = (verdict._replace(note="") if verdict.change == rows.NOT_IMPORTED else verdict for verdict in verdicts)
        terminal.table(["schedule", "change", ""], shown, "django-celery-beat has no periodic tasks.")
        if counts := ", ".join(f"{n} {change}" for change, n in Counter(one.change for one in verdicts).items()):
            terminal.say(f"{counts}." + " This was a dry run: nothing is saved." * options.dry_run)
    if refused:
        causes = [one_line(f"{verdict.name}: {verdict.note}") for verdict in refused]
        raise CommandError("\n  ".join(["These cannot be imported, and will not run:", *causes]))
