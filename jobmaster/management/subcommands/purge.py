from argparse import Namespace

from django.core.management import CommandError
from tqdm import tqdm

from jobmaster.management.subcommands import arguments
from jobmaster.management.subcommands.arguments import Commands, command
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.models import Job
from jobmaster.queries import wording
from jobmaster.store.cluster import clusters
from jobmaster.store.upkeep import purge_jobs

_FINISHED = [status.value for status in Job.FINISHED]


def add_to(commands: Commands) -> None:
    parser = command(
        commands, "purge", _purge, "Remove finished jobs: by default, those past RETENTION_TTL.", json=True
    )
    parser.add_argument("--older-than", type=arguments.age, metavar="DURATION", help="Such as 30d.")
    parser.add_argument(
        "--status",
        action="append",
        type=arguments.word,
        choices=_FINISHED,
        help="With --older-than: only these. Repeat it for more.",
    )
    parser.add_argument("--dry-run", action="store_true", help="Only count them.")
    parser.add_argument("--yes", action="store_true", help="Do not ask.")


def _selection(options: Namespace) -> purge_jobs.Selection:
    cluster = clusters.get(options.cluster)
    if options.older_than is not None:
        return purge_jobs.older_than(cluster, options.older_than, tuple(options.status or _FINISHED))
    if options.status:
        raise CommandError("--status needs --older-than.", returncode=2)
    if not (expired := purge_jobs.expired(cluster)):
        raise CommandError(f"Nothing expires in {cluster.name}: it has no RETENTION_TTL. Give --older-than.")
    return expired


def _purge(terminal: Terminal, options: Namespace) -> None:
    selection = _selection(options)
    cluster, before = selection.cluster, selection.finished_before.isoformat()
    count, purged = purge_jobs.count(selection), 0
    which = f"{count:,} job(s) in {cluster.name} that finished before {wording.local(before)}"
    verb = f"move to {cluster.archive_to}" if cluster.archive_to else "delete"
    if count and not options.dry_run:
        terminal.confirm(f"{verb[0].upper()}{verb[1:]} {which}?", yes=options.yes)
        with tqdm(total=count, unit=" jobs", leave=False, disable=None) as bar:
            for removed in purge_jobs.purge(selection):
                purged += removed
                bar.update(removed)
    if terminal.as_json:
        terminal.json({"cluster": cluster.name, "finished_before": before, "matched": count, "purged": purged})
    elif options.dry_run:
        terminal.say(f"Would {verb} {which}.")
    else:
        fate = f"moved to {cluster.archive_to}" if cluster.archive_to else "deleted"
        terminal.say(f"Purged {purged:,} of {which}.{f' They were {fate}.' if purged else ''}")
        if purged < count:
            terminal.say("The rest are in use, or something depends on them or refers to them.")
