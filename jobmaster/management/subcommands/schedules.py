import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from django.core.management import CommandError
from django.utils import timezone

from jobmaster.cron import parse_zone
from jobmaster.management.subcommands import arguments
from jobmaster.management.subcommands.arguments import Commands, command, group
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.models import Schedule
from jobmaster.queries import schedules, wording
from jobmaster.queries.reading import MOST_TAKEN
from jobmaster.queries.schedules import STATUSES
from jobmaster.store.cluster import clusters
from jobmaster.store.schedules import import_export
from jobmaster.store.schedules.timings import zone_of

# An integration may add commands of its own to the group.
extensions: list[Callable[[Commands], None]] = []
_WHICHEVER = "whichever has it"


def add_to(commands: Commands) -> None:
    own = group(commands, "schedules", "List, preview, trigger, pause, resume, backfill, export and import schedules.")

    parser = command(own, "list", _list, "List schedules.", json=True)
    parser.add_argument("--status", type=arguments.word, choices=STATUSES)

    summary = "The next runs of a schedule, or of a timing that you are trying out."
    parser = command(own, "next", _next, summary, json=True, cluster=_WHICHEVER)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", nargs="?")
    which.add_argument("--cron", default="", metavar="EXPRESSION")
    which.add_argument("--every", default="", metavar="DURATION")
    parser.add_argument("--match-both-days", action="store_true", help="With --cron: both day fields must match.")
    parser.add_argument("--time-zone", default="", metavar="ZONE", help="With --cron or --every.")
    parser.add_argument("--count", type=arguments.how_many, default=5, help="Default: 5.")

    command(own, "trigger", _trigger, "Run it once now, and print the job's id.", cluster=_WHICHEVER).add_argument(
        "name"
    )
    for name, summary in (("pause", "Stop it from firing."), ("resume", "Activate a paused schedule or a draft.")):
        command(own, name, partial(_change, name), summary, cluster=_WHICHEVER).add_argument("name")

    parser = command(own, "backfill", _backfill, "Run each past instant that has no job yet.", cluster=_WHICHEVER)
    parser.add_argument("name")
    parser.add_argument("start", type=arguments.moment, help="Without an offset, it is in the schedule's zone.")
    parser.add_argument("end", type=arguments.moment, help="It counts too. A bare date is that day's 00:00.")

    summary = "Print as JSON the schedules that are not in code. Only secret_args are encrypted, and nothing is masked."
    command(own, "export", _export, summary, json=True, cluster="every cluster that is not archived")

    parser = command(
        own, "import", _import, "Create or update schedules by name: all or none.", json=True, cluster=None
    )
    parser.add_argument("file", help="As export prints it. - is standard input.")
    parser.add_argument("--dry-run", action="store_true", help="Check the file and say what would change.")

    for add_more in extensions:
        add_more(own)


def _list(terminal: Terminal, options: Namespace) -> None:
    page = partial(schedules.listing, clusters.get(options.cluster), status=options.status or "", take=MOST_TAKEN)
    found = (listing := page())["schedules"]
    while listing["cursor"]:
        found += (listing := page(cursor=listing["cursor"]))["schedules"]
    if terminal.as_json:
        terminal.json({"schedules": found})
    else:
        show(terminal, found)


def show(terminal: Terminal, summaries: Sequence[schedules.ScheduleSummary]) -> None:
    def row(schedule: schedules.ScheduleSummary) -> list[object]:
        status = "quarantined" if schedule["quarantine"] else schedule["status"]
        both = ", both days" * schedule.get("match_both_days", False)
        rule = "once" if schedule["description"] == "Once" else schedule["cron"] or f"every {schedule['every']}"
        timing = f"{rule} ({schedule['time_zone']}{both})"
        following = schedule["quarantine"] or wording.relative(schedule["next_run_at"])
        return [schedule["name"], schedule["job_name"], status, timing, following]

    terminal.table(["schedule", "job", "status", "timing", "next run"], map(row, summaries), "No schedule matches.")


def _next(terminal: Terminal, options: Namespace) -> None:
    if options.name:
        schedule = schedules.by_name(options.name, options.cluster)
    else:
        cluster = clusters.get(options.cluster).name
        schedule = Schedule(cron=options.cron, every=options.every, time_zone=options.time_zone, cluster=cluster)
        schedule.match_both_days = options.match_both_days
    description, zone, runs = schedule.describe(), zone_of(schedule), schedules.upcoming(schedule, options.count)
    if terminal.as_json:
        terminal.json({"description": description, "time_zone": zone, "status": str(schedule.status), "upcoming": runs})
        return
    terminal.say(f"{description} ({zone})")
    if schedule.status != Schedule.Status.ACTIVE:
        terminal.say(f"It is {schedule.status}. If it were active, it would run at:")
    rows = ([f"{datetime.fromisoformat(run):%a %Y-%m-%d %H:%M:%S %z}", wording.relative(run)] for run in runs)
    terminal.table([], rows, "It has no more runs.")


def _trigger(terminal: Terminal, options: Namespace) -> None:
    terminal.say(str(schedules.by_name(options.name, options.cluster).trigger().pk))


def _change(action: str, terminal: Terminal, options: Namespace) -> None:
    schedule = schedules.by_name(options.name, options.cluster)
    getattr(schedule, action)()
    following = (
        f" Its next run is {wording.relative(schedule.next_run_at.isoformat())}." if schedule.next_run_at else ""
    )
    terminal.say(f"{schedule.name} is {schedule.status}.{following}")


def _backfill(terminal: Terminal, options: Namespace) -> None:
    schedule = schedules.by_name(options.name, options.cluster)
    zone = parse_zone(zone_of(schedule))
    start, end = (at if timezone.is_aware(at) else at.replace(tzinfo=zone) for at in (options.start, options.end))
    made = schedule.backfill(start, end)
    terminal.say(f"Backfilled {len(made):,} run(s) from {start.isoformat()} to {end.isoformat()}.")


def _export(terminal: Terminal, options: Namespace) -> None:
    chosen = [cluster for cluster in arguments.scope(options) if options.cluster or not cluster.is_archived]
    entries = [entry for cluster in chosen for entry in import_export.export(cluster)]
    terminal.json({"version": import_export.VERSION, "schedules": entries})


def _import(terminal: Terminal, options: Namespace) -> None:
    try:
        with sys.stdin.buffer if options.file == "-" else Path(options.file).open("rb") as file:
            verdicts = import_export.import_file(file, dry_run=options.dry_run)
    except OSError as error:
        raise CommandError(f"Cannot read {options.file}: {error.strerror}.") from None
    except import_export.InvalidScheduleFile as error:
        raise CommandError("\n  ".join(["Nothing was imported:", *error.errors])) from None
    if terminal.as_json:
        terminal.json({"dry_run": options.dry_run, "schedules": [{"name": n, "change": v} for n, v in verdicts]})
        return
    terminal.table(["schedule", "change"], verdicts, "The file has no schedules.")
    if counts := ", ".join(f"{count} {verdict}" for verdict, count in Counter(v for _, v in verdicts).items()):
        terminal.say(f"{counts}." + " This was a dry run: nothing is saved." * options.dry_run)
