from argparse import Namespace
from typing import get_args

from django.core.management import CommandError

from jobmaster.management.subcommands.arguments import Commands, command
from jobmaster.management.subcommands.terminal import Terminal
from jobmaster.store.upkeep import reencryption

_VERDICTS = get_args(reencryption.Verdict)
_LEFT_TO_DO = {
    "outdated": "are under an old key or in plain text. Run this without --dry-run.",
    "busy": "were in use. Run this again.",
    "unreadable": "cannot be decrypted here. Add their key to SECRET_KEY_FALLBACKS, or remove them.",
}


def add_to(commands: Commands) -> None:
    summary = "Encrypt every stored secret argument under the current SECRET_KEY."
    parser = command(commands, "reencrypt", _reencrypt, summary, json=True, cluster=None)
    parser.add_argument("--dry-run", action="store_true", help="Only count them.")


def _reencrypt(terminal: Terminal, options: Namespace) -> None:
    counts = reencryption.reencrypt(dry_run=options.dry_run)
    table = {kind: {verdict: counter[verdict] for verdict in _VERDICTS} for kind, counter in counts.items()}
    if terminal.as_json:
        terminal.json(table)
    else:
        terminal.table(["with secrets", *_VERDICTS], ([kind, *row.values()] for kind, row in table.items()))
    total = {verdict: sum(row[verdict] for row in table.values()) for verdict in _VERDICTS}
    if left := [f"{total[verdict]:,} {advice}" for verdict, advice in _LEFT_TO_DO.items() if total[verdict]]:
        raise CommandError(" ".join(["Keep the old keys.", *left]))
    if not terminal.as_json:
        terminal.say("No job or schedule needs a key other than SECRET_KEY.")
